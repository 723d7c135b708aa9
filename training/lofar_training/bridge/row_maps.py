"""Takes the IDs that a model looks up to the rows of its smaller tables."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torchrec import KeyedJaggedTensor

from lofar_spark.errors import InputError
from lofar_spark.runs.plans import MAP_WORD_ROWS, Size

_POPCOUNT_STEPS = (1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F)
_EACH_BYTE = 0x0101010101010101


class RowMap(nn.Module):
    """A bitmap with rank queries. The hot rows keep their order, and the others share rows.

    `bits` marks the hot ones of the old rows, and `ranks` counts them up to each word's end.
    """

    bits: Tensor
    ranks: Tensor

    def __init__(self, name: str, rows_before: int, size: Size, device: torch.device) -> None:
        super().__init__()
        self.name, self.hot, self.shared = name, size.rows - size.shared_rows, size.shared_rows
        words = -(-rows_before // MAP_WORD_ROWS) if self.hot else 0
        self.register_buffer("bits", torch.zeros(words, dtype=torch.int64, device=device))
        self.register_buffer("ranks", torch.zeros(words, dtype=torch.int32, device=device))
        self._is_checked = False

    def fill(self, is_hot: Tensor) -> None:
        if self.hot:
            padded = nn.functional.pad(is_hot, (0, -len(is_hot) % MAP_WORD_ROWS))
            marks = padded.view(len(self.bits), -1)
            self.ranks.copy_(marks.sum(dim=1).cumsum(0))
            self.bits.zero_()
            for place, column in enumerate(marks.T):
                self.bits |= column.long() << place

    def hot_rows(self) -> Tensor:
        places = torch.arange(MAP_WORD_ROWS, device=self.bits.device)
        return (self.bits[:, None] >> places & 1).flatten().nonzero().flatten()

    def forward(self, rows: Tensor) -> Tensor:
        if not self.hot:
            return rows % self.shared
        # Reading a value makes the CPU wait for a GPU, so it is done once.
        self._is_checked = self._is_checked or int(self.ranks[-1]) == self.hot
        if not self._is_checked:
            raise InputError(
                f"the table {self.name!r} lost rows, and does not know its hot IDs.\n"
                "Give prune some training inputs, or load a checkpoint of the pruned model."
            )
        words, places = rows.long() // MAP_WORD_ROWS, rows.long() % MAP_WORD_ROWS
        from_here = self.bits[words] >> places << places
        own = self.ranks[words] - _popcount(from_here)
        is_hot = from_here >> places & 1 == 1
        return torch.where(is_hot, own, self.hot + rows % self.shared).to(rows.dtype)


def _popcount(words: Tensor) -> Tensor:
    for shift, mask in _POPCOUNT_STEPS:
        words = (words & mask) + (words >> shift & mask)
    return words * _EACH_BYTE >> 56


class RowMapping(nn.Module):
    """Makes the input of one inner collection. It has no weights, so a pipeline can run it early.

    `sources` has, for each of that collection's features, the model's feature and the table.
    """

    def __init__(self, sources: Mapping[str, tuple[str, str]], maps: Mapping[str, RowMap]) -> None:
        super().__init__()
        self._sources, self.maps = dict(sources), nn.ModuleDict(maps)

    def forward(self, features: KeyedJaggedTensor) -> KeyedJaggedTensor:
        return _mapped(features, self._sources, self.maps)


@torch.fx.wrap
def _mapped(
    features: KeyedJaggedTensor, sources: dict[str, tuple[str, str]], maps: nn.ModuleDict
) -> KeyedJaggedTensor:
    by_name = features.to_dict()
    lists = [(by_name[feature], table) for feature, table in sources.values()]
    inverse = features.inverse_indices_or_none()
    if inverse:
        inverse = list(sources), inverse[1][[inverse[0].index(f) for f, _ in sources.values()]]
    values = [maps[t](own.values()) if t in maps else own.values() for own, t in lists]
    strides = [[len(own.lengths())] for own, _ in lists]
    has_weights = features.weights_or_none() is not None
    return KeyedJaggedTensor(
        keys=list(sources),
        values=torch.cat(values),
        weights=torch.cat([own.weights() for own, _ in lists]) if has_weights else None,
        lengths=torch.cat([own.lengths() for own, _ in lists]),
        stride_per_key_per_rank=strides if features.variable_stride_per_key() else None,
        inverse_indices=inverse,
    )
