"""`for task in claim(counter, count)`: the numbers below `count`, each to one thread only."""

from typing import Any

from numba import types
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model


class _Claims(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("Claims", types.int64)


@register_model(_Claims)
class _ClaimsModel(models.StructModel):
    def __init__(self, manager: Any, claims: _Claims) -> None:
        members = [("counter", types.CPointer(types.int64)), ("count", types.int64)]
        super().__init__(manager, claims, members)


@intrinsic
def claim(typing: Any, counter: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        claims = context.make_helper(builder, signature.return_type)
        claims.counter = context.make_array(counter)(context, builder, arguments[0]).data
        claims.count = arguments[1]
        return claims._getvalue()

    return _Claims()(counter, types.int64), generate


@lower_builtin("iternext", _Claims)
@iternext_impl(RefType.UNTRACKED)
def _next_claim(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    claims = context.make_helper(builder, signature.args[0], arguments[0])
    task = builder.atomic_rmw("add", claims.counter, claims.count.type(1), "monotonic")
    result.set_valid(builder.icmp_signed("<", task, claims.count))
    result.yield_(task)
