"""All that exists only to make compiled programs quicker. None of it changes what they compute.

`Program` compiles a plain function. While it traces, each function that is marked `swappable`
gives way to the quicker form that a module here has registered for it.
"""

from purerl._speed import adam, arithmetic, env_steps, layers, moves, pools
from purerl._speed.loops import Rhythm, each_iteration, in_whole_blocks
from purerl._speed.programs import Program, compiler_options
from purerl._speed.short_calls import Bundle, device_for
from purerl._speed.switch import plain_programs, quickly

__all__ = [
    "Bundle",
    "Program",
    "Rhythm",
    "adam",
    "arithmetic",
    "compiler_options",
    "device_for",
    "each_iteration",
    "env_steps",
    "in_whole_blocks",
    "layers",
    "moves",
    "plain_programs",
    "pools",
    "quickly",
]
