"""Torsos, heads, and the models that agents build from them."""

from purerl.networks.nnx import from_nnx
from purerl.networks.torsos import CNN, GRU, LSTM, MLP, Recurrent

__all__ = ["CNN", "GRU", "LSTM", "MLP", "Recurrent", "from_nnx"]
