"""Noticing that the user has edited their code, or a value that it reads.

`reach` lists all that some code depends on. From that list, `editions` keeps JAX's caches from
serving an old trace, and `fingerprint` keeps a run folder from serving an old result.
"""

from purerl.own_code.editions import afresh, cached, edition, retire, up_to_date
from purerl.own_code.fingerprints import Fingerprint, edits, fingerprint
from purerl.own_code.reach import never_edited

__all__ = [
    "Fingerprint",
    "afresh",
    "cached",
    "edition",
    "edits",
    "fingerprint",
    "never_edited",
    "retire",
    "up_to_date",
]
