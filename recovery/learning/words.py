"""Words too common in replies and failure messages to tell one from another."""

_COMMON_WORDS = """
a about actual after again all also an and answer any are argument arguments as at attribute bad be
because been before being but by call called can cannot check class contain contains correct could
data dict did do does done each empty equal error expected expects fail failed fails failure false
field final float for found from function get given got had has have how in include includes
incorrect input instead int into invalid is it its key len list literal match may mention mentions
message missing more most must name need needs never no none nor not nothing null object of off on
one only or other our out output over pass passed please raised received required result return
returned said same says set should so some state still str string such test tests than that the
their them then there these they this those to too tool true try type under unexpected unknown up
use used valid value values want wanted was we were what when where which while who why will with
without would wrong yet you your
"""
COMMON = frozenset(_COMMON_WORDS.split())
