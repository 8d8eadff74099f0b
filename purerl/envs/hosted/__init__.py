"""Gymnasium's environments, which the host steps between compiled calls."""

from purerl.envs.hosted.simulator import Hosted, Played, is_hosted, outcomes, stand_in

__all__ = ["Hosted", "Played", "is_hosted", "outcomes", "stand_in"]
