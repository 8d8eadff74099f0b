"""Which weights each loss term trains."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from purerl.base.jaxprs import depends
from purerl.base.pytrees import Tree
from purerl.errors import UsageError, resolve
from purerl.networks.assembly import Model
from purerl.networks.constants import real_part
from purerl.updates.weighted import Term

Params = dict[str, Tree]


def named_groups(term: Term, params: Params, model: Model) -> tuple[str, ...]:
    """Those that a term is `on`. One network that does both jobs answers to both names."""

    def group(name: str) -> str:
        name = resolve("network", name, dict.fromkeys([*params, *model.added, "actor", "critic"]))
        if name in model.added and name not in params:
            raise UsageError(f"a term is on {name!r}, but none calls out.apply({name!r}, ...)")
        return name if name in params else model.main_group

    return tuple(map(group, term.groups)) or (model.main_group,)


def checked_groups(
    name: str,
    term: Term,
    params: Params,
    model: Model,
    values: Callable[[Params], Array],
    samples: int,
) -> tuple[str, ...]:
    """`named_groups`, for a user's term, which may be on weights that its `values` do not read."""

    def reads(group: str) -> bool:
        weights, whole = real_part(params[group])

        def gradient(slope: Array) -> Tree:
            return jax.vjp(lambda x: values({**params, group: whole(x)}), weights)[1](slope)

        slope = jax.ShapeDtypeStruct((samples,), jnp.float32)
        return any(jax.tree.leaves(depends(gradient, slope)))

    named = named_groups(term, params, model)
    if len(params) == 1 or any(map(reads, named)):
        return named
    read = [group for group in sorted(params) if group not in named and reads(group)]
    if not read:  # a term of the batch alone is only logged
        return named
    if term.on is None and len(own := model.without_added(dict.fromkeys(read))) == 1:
        return tuple(own)
    raise UsageError(
        f"the loss term {name!r} is on the {' and the '.join(named)}, and would train nothing, as "
        f'it reads only the {" and the ".join(read)}; give it as rl.term(..., on="{read[0]}")'
    )
