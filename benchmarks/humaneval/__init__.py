"""HumanEval under the supervisor: the tasks, their sandbox, the agents and a cached model."""
