"""What training fits, as functions that score. Each takes arrays or tensors, and none needs torch."""

from collections.abc import Callable

from dlmsvdd.arrays.named import Tensors
from dlmsvdd.functions.bank_distance import BankDistance
from dlmsvdd.functions.centre_distance import CentreDistance
from dlmsvdd.functions.layout_residual import LayoutResidual
from dlmsvdd.functions.protocol import ScoreFunction

# By the name that saved models use. A model with any other function is loaded through its scorer, which takes torch.
FUNCTIONS: dict[str, Callable[[Tensors], ScoreFunction]] = {
    "BankDistance": BankDistance.load,
    "CentreDistance": CentreDistance.load,
    "LayoutResidual": LayoutResidual.load,
}
