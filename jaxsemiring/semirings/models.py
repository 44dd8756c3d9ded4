"""What a machine and a grammar have in common: either may be a batch, along the leading axis of every leaf."""

import abc
import operator
from typing import ClassVar, Self

from jaxsemiring.numerics.staging import is_concrete
from jaxsemiring.semirings import elements


class Stackable(abc.ABC):
    noun: ClassVar[str]

    @property
    @abc.abstractmethod
    def batch(self) -> tuple[int, ...]:
        """The shape of the batch. It is empty for one model."""

    def require_single(self) -> None:
        if self.batch:
            raise ValueError(
                f"this function takes one {self.noun}, but got a batch of {len(self)}; index it, or use vmap"
            )

    def __len__(self) -> int:
        if not self.batch:
            raise TypeError(f"only a batch of {self.noun}s has a length; see num_states or len(rules)")
        return self.batch[0]

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: int | slice) -> Self:
        """A member of a batch, or a smaller batch."""
        size = len(self)
        if not isinstance(index, slice) and is_concrete(index) and not -size <= operator.index(index) < size:
            raise IndexError(f"index {index} is out of range for a batch of {size} {self.noun}s")
        return elements.take(self, index)
