"""All that knows LangGraph's internals. Tests pin each one that is relied on."""
