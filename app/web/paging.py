"""Long lists are served a page at a time."""

from dataclasses import dataclass

from pydantic import BaseModel, Field


@dataclass(frozen=True)
class Pagination:
    page: int
    per_page: int
    total: int

    @property
    def first(self) -> int:
        return min((self.page - 1) * self.per_page + 1, self.total)

    @property
    def last(self) -> int:
        return min(self.page * self.per_page, self.total)

    @property
    def next_page(self) -> int | None:
        return self.page + 1 if self.last < self.total else None

    @property
    def rows(self) -> slice:
        return slice((self.page - 1) * self.per_page, self.last)


class PageQuery(BaseModel):
    page: int = Field(1, ge=1, le=1_000_000)
    per_page: int = Field(100, ge=1, le=1000)

    def of(self, total: int) -> Pagination:
        return Pagination(self.page, self.per_page, total)

    def within(self, total: int) -> Pagination:
        """Like `of`, but fall back to the last page if the list has shrunk below the asked page."""
        last_page = max(1, -(-total // self.per_page))
        return Pagination(min(self.page, last_page), self.per_page, total)
