"""Climbs a loss within a ball around each example.

FGSM: Goodfellow et al. 2015, arXiv:1412.6572. PGD: Madry et al. 2018, arXiv:1706.06083. With
momentum: Dong et al. 2018, arXiv:1710.06081.
"""

from collections.abc import Callable
from typing import Any

from keras import ops

from models.attacks.ball import Ball, normalized
from models.attacks.config import Adversarial, Attack
from models.coordinates import with_gradients

#: For each point: the loss to climb, and the number by which the worst point is chosen.
Objective = Callable[[Any], tuple[Any, Any]]

#: By default the steps add up to this many radii, enough to cross the ball from any start.
_REACH = 2.5
_SALT = 1 << 30


def ascend(attack: Attack | Adversarial, ball: Ball, objective: Objective, seed: Any) -> Any:
    """Returns for each example the worst point that any step of any restart reaches."""
    steps = attack.steps or 1
    is_fgsm = attack.name == "fgsm"
    step_size = ball.radius if is_fgsm else attack.step_size or _REACH * ball.radius / steps

    def step(_: Any, state: tuple[Any, ...]) -> tuple[Any, ...]:
        points, velocity, worst = state
        (_, ranks), gradients = with_gradients(objective, points)
        if attack.momentum:
            gradients = velocity = attack.momentum * velocity + normalized(gradients)
        stepped = ball.place(points + step_size * ball.steepest(points, gradients) - ball.centre)
        return stepped, velocity, _worse(worst, points, ranks)

    def restart(number: Any, worst: tuple[Any, Any]) -> tuple[Any, Any]:
        start = ball.centre if is_fgsm else ball.draw(salted(seed, 1 + number))
        points, _, worst = _repeat(steps, step, (start, ops.zeros_like(start), worst))
        return _worse(worst, points, objective(points)[1])

    nothing = ball.centre, ops.zeros_like(ball.centre[:, 0]) - float("inf")
    return _repeat(attack.restarts or 1, restart, nothing)[0]


def salted(seed: Any, number: Any) -> Any:
    """Derives a seed for each `number`, which none of a model's layers has."""
    salt = ops.stack([ops.convert_to_tensor(each, "int32") for each in (_SALT, number)])
    return ops.bitwise_xor(ops.convert_to_tensor(seed, "int32"), salt)


def _worse(worst: tuple[Any, Any], points: Any, ranks: Any) -> tuple[Any, Any]:
    is_worse = ranks > worst[1]
    return ops.where(is_worse[:, None], points, worst[0]), ops.where(is_worse, ranks, worst[1])


def _repeat(count: int, body: Callable[[Any, Any], Any], state: Any) -> Any:
    return body(0, state) if count == 1 else ops.fori_loop(0, count, body, state)
