"""Pictures of observations."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from PIL import Image, ImageDraw

from purerl.base.pytrees import Tree
from purerl.envs import Env
from purerl.envs.make import HOSTED

_WIDTH, _HEIGHT, _CAPTION = 400, 280, 20
_INK, _BLUE, _ORANGE, _GREY = "#222222", "#1f77b4", "#ff7f0e", "#bbbbbb"
_CHANNEL_COLORS = np.frombuffer(
    bytes.fromhex("1f77b4 ff7f0e 2ca02c d62728 9467bd 8c564b e377c2 7f7f7f bcbd22 17becf"), np.uint8
).reshape(-1, 3)


def has_scene(env: Env) -> bool:
    return env.name.removeprefix(HOSTED) in _SCENES


def scene_for(env: Env, episode: Tree) -> Callable[[Tree], Image.Image]:
    """How to draw an observation. `episode` holds all of them, to fix the scale."""
    leaves = jax.tree.leaves(episode)
    size, draw = _SCENES.get(env.name.removeprefix(HOSTED), (None, None))
    if draw is not None and [x.shape[1:] for x in leaves] == [(size,)]:
        return partial(_drawn, draw)
    for i, leaf in enumerate(leaves):
        if leaf.ndim in (3, 4) and min(leaf.shape[1:3]) > 1:
            top = float(np.abs(leaf.astype(float)).max()) or 1.0
            return lambda obs: _image(jax.tree.leaves(obs)[i].astype(float) / top)
    largest = np.abs(np.hstack([x.reshape(len(x), -1) for x in leaves]).astype(float)).max(0)
    return partial(_drawn, partial(_bars, largest=np.where(largest > 0, largest, 1.0)))


def captioned(frame: Image.Image, text: str) -> Image.Image:
    page = Image.new("RGB", (max(frame.width, 200), frame.height + _CAPTION), "white")
    page.paste(frame, (0, _CAPTION))
    ImageDraw.Draw(page).text((6, 4), text, _INK)
    return page


def _drawn(draw: Callable[[Any, Tree], None], obs: Tree) -> Image.Image:
    image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
    draw(ImageDraw.Draw(image), jax.tree.map(np.nan_to_num, obs))
    return image


def _image(pixels: np.ndarray) -> Image.Image:
    pixels = np.abs(pixels.reshape(*pixels.shape[:2], -1))
    if pixels.shape[-1] == 3:
        colors = 255 * pixels
    else:  # the last channel that is lit gives the colour
        channel = pixels.shape[-1] - 1 - pixels[..., ::-1].argmax(-1)
        colors = _CHANNEL_COLORS[channel % len(_CHANNEL_COLORS)] * pixels.max(-1, keepdims=True)
    zoom = max(_HEIGHT // len(pixels), 1)
    return Image.fromarray(colors.astype(np.uint8).repeat(zoom, 0).repeat(zoom, 1))


def _bars(pen: Any, obs: Tree, largest: np.ndarray) -> None:
    values = np.hstack([np.ravel(x) for x in jax.tree.leaves(obs)]) / largest
    middle, width = _HEIGHT / 2, _WIDTH / len(values)
    for i, value in enumerate(np.nan_to_num(values)):
        top, bottom = sorted([middle, middle * (1 - 0.9 * value)])
        pen.rectangle([(i + 0.15) * width, top, (i + 0.85) * width, bottom], _BLUE)
    pen.line([0, middle, _WIDTH, middle], _INK)


def _rod(pen: Any, start: tuple[float, float], angle: float, length: float, color: str) -> Any:
    """From `start`, at `angle` clockwise from straight up. Returns its other end."""
    end = (start[0] + length * math.sin(angle), start[1] - length * math.cos(angle))
    pen.line([start, end], color, 9)
    pen.circle(start, 5, _INK)
    return end


def _cart_pole(pen: Any, obs: np.ndarray) -> None:
    x, y = _WIDTH * (0.5 + obs[0] / 5.4), _HEIGHT * 0.72
    pen.line([0, y + 14, _WIDTH, y + 14], _GREY, 2)
    pen.rectangle([x - 24, y - 12, x + 24, y + 12], _BLUE)
    _rod(pen, (x, y - 6), obs[2], 120, _ORANGE)


def _pendulum(pen: Any, obs: np.ndarray) -> None:
    angle = -math.atan2(obs[1], obs[0])
    pen.circle(_rod(pen, (_WIDTH / 2, _HEIGHT / 2), angle, 110, _ORANGE), 12, _BLUE)


def _acrobot(pen: Any, obs: np.ndarray) -> None:
    pen.line([0, _HEIGHT / 2 - 62, _WIDTH, _HEIGHT / 2 - 62], _GREY, 2)
    first = math.pi - math.atan2(obs[1], obs[0])
    elbow = _rod(pen, (_WIDTH / 2, _HEIGHT / 2), first, 62, _BLUE)
    _rod(pen, elbow, first - math.atan2(obs[3], obs[2]), 62, _ORANGE)


def _mountain_car(pen: Any, obs: np.ndarray, goal: float) -> None:
    def at(position: float, above: float = 0) -> tuple[float, float]:
        height = 0.55 - 0.33 * math.sin(3 * position)
        return _WIDTH * (position + 1.2) / 1.8, _HEIGHT * height - above

    pen.line([at(x) for x in np.linspace(-1.2, 0.6, 90)], _GREY, 3)
    pen.line([at(goal), at(goal, 36)], _ORANGE, 4)
    pen.circle(at(obs[0], 11), 10, _BLUE)


_SCENES: dict[str, tuple[int, Callable[[Any, Any], None]]] = {
    "CartPole-v1": (4, _cart_pole),
    "Pendulum-v1": (3, _pendulum),
    "Acrobot-v1": (6, _acrobot),
    "MountainCar-v0": (2, partial(_mountain_car, goal=0.5)),
    "MountainCarContinuous-v0": (2, partial(_mountain_car, goal=0.45)),
}
