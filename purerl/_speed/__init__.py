"""All that exists only to make compiled programs quicker. None of it changes what they compute.

`Program` compiles a plain function. While it traces, each function that is marked `swappable`
gives way to the quicker form that a module here has registered for it.
"""

from purerl._speed import arithmetic, env_steps, moves, steps
from purerl._speed.blocks import loop_drawing_ahead
from purerl._speed.programs import Program, compiler_options
from purerl._speed.switch import plain_programs, quickly

__all__ = [
    "Program",
    "arithmetic",
    "compiler_options",
    "env_steps",
    "loop_drawing_ahead",
    "moves",
    "plain_programs",
    "quickly",
    "steps",
]
