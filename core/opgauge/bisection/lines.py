"""Straight lines through a commit graph that has merges."""

from collections.abc import Sequence
from functools import cache

from opgauge.api.jobs import Commit


class Graph:
    def __init__(self, commits: Sequence[Commit]) -> None:
        """Children come before their parents."""
        self._parents = {commit.sha: commit.parents for commit in commits}
        self.line = cache(self._line)
        self.branches_merged = cache(self._branches_merged)

    def parents(self, commit: str) -> list[str]:
        return self._parents.get(commit, [])

    def between(self, good: str, bad: str) -> list[str]:
        """The commits that `bad` has and `good` lacks, oldest first."""
        gained = self._ancestry(bad) - self._ancestry(good)
        return [commit for commit in reversed(self._parents) if commit in gained]

    def _line(self, good: str, bad: str) -> list[str]:
        """From `good` (or where `bad` left it) to `bad`: by first parents, but for a pull that swapped them."""
        inside, descendants = self.between(good, bad), {good}
        for commit in inside:
            if descendants.intersection(self.parents(commit)):
                descendants.add(commit)
        line, walkable = [bad], set(inside)
        while line[-1] in walkable:
            parents = self.parents(line[-1]) or [good]
            line.append(next((parent for parent in parents if parent in descendants), parents[0]))
        return line[::-1] if len(line) > 1 else [good, bad]

    def _branches_merged(self, parent: str, merge: str) -> list[tuple[str, str]]:
        """Where each branch that the merge brought to `parent` began, and its tip."""
        branches = []
        for tip in self.parents(merge):
            own, start = set(self.between(parent, tip)), tip
            while start in own and self.parents(start):
                start = self.parents(start)[0]
            if start != tip:
                branches.append((start, tip))
        return branches

    def _ancestry(self, commit: str) -> set[str]:
        found, pending = set(), [commit]
        while pending:
            if (each := pending.pop()) not in found:
                found.add(each)
                pending += self.parents(each)
        return found
