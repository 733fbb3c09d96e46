"""Starts the runs that a forge asks for, and sees to it that no pushed commit escapes comparison.

A push is compared with the last commit of its branch that was judged. While the push before it is still being
measured, that one is trusted to get its verdict; if it gets none, `close_gaps` compares again from further back.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile

from sqlalchemy.orm import Session

from opgauge.api.jobs import MAX_BASES
from opgauge_service.scheduling.launching import launch
from opgauge_service.store import artifacts, changes, runs
from opgauge_service.store.commits import Branch
from opgauge_service.store.models import ChangeRow

# A force push can take the last few judged commits away.
_JUDGED_KEPT = 20


class Pushes:
    """The latest pushes to one branch, in the order in which they were made."""

    def __init__(self, session: Session, project_id: int, branch: str | None) -> None:
        self._session, self._project_id = session, project_id
        self._is_default = branch == changes.default_branch(session, project_id)
        self.all: list[ChangeRow] = []
        for push in changes.pushes_to(session, project_id, branch, judged=_JUDGED_KEPT):
            self.all.insert(self._place_of(push), push)

    @property
    def last(self) -> ChangeRow | None:
        return next((push for push in reversed(self.all) if push.state != "superseded"), None)

    def bases_for(self, push: ChangeRow) -> list[str]:
        """Best first; a worker takes the first that the repository has. With none it takes where the branch began."""
        *earlier, _ = chain = self.up_to(push)
        before = [each.head for each in earlier if each.head == push.base and changes.stands(each)]
        judged = [each.head for each in reversed(earlier) if is_judged(each)]
        starts = [each.base or f"{each.head}^" for each in chain]
        if chain[0].base is None and not self._is_default:
            starts = []
        return list(dict.fromkeys([*before, *judged, *starts]))[:MAX_BASES]

    def has_gap(self, push: ChangeRow) -> bool:
        """Whether its run counts on an earlier push that has got no verdict after all."""
        relied_on = [each for each in self.up_to(push)[:-1] if each.head == push.compared_with]
        if not relied_on or any(map(changes.stands, relied_on)):
            return False
        return self.bases_for(push)[:1] != [push.compared_with]

    def was_dropped(self, push: ChangeRow) -> bool:
        """Whether a force push has taken its commit away, so that its verdict says nothing of the branch."""
        if not (self._branch and self._branch.tip_since(push.created_at) and self._branch.lacks(push.head)):
            return False
        # The last push is believed over the worker, unless it may be an old one that was delivered again.
        repeats = any(each is not push and (each.base, each.head) == (push.base, push.head) for each in self.all)
        return push is not self.last or repeats

    @cached_property
    def _branch(self) -> Branch | None:
        return Branch(self._session, self._project_id) if self._is_default else None

    def up_to(self, push: ChangeRow) -> list[ChangeRow]:
        """Ends with the push. A branch that was made anew owes nothing to the earlier one of its name."""
        chain = self.all[: self.all.index(push) + 1] if push in self.all else [*self.all[: self._place_of(push)], push]
        created = [place for place, each in enumerate(chain) if each.base is None and not self._is_default]
        return chain[max(created, default=0) :]

    def _place_of(self, push: ChangeRow) -> int:
        """Deliveries can overtake each other: a late one goes before the push that continues from it."""
        if self.all and self.all[-1].head != push.base:
            for place, later in reversed(list(enumerate(self.all))):
                if later.base == push.head and (place == 0 or self.all[place - 1].head != push.head):
                    return place
        return len(self.all)


def is_judged(push: ChangeRow) -> bool:
    return changes.stands(push) and push.run is not None and push.run.status == "finished"


def launch_change(session: Session, change: ChangeRow) -> None:
    change.state = "approved"
    if change.kind == "push":
        _launch_push(session, change, _choose_bases(Pushes(session, change.project_id, change.branch), change))
        return
    change.run = launch(
        session,
        change.project,
        change.kind,
        head=change.head,
        base=change.base,
        base_rule="merge_base" if change.pull_request else "given",
        untrusted=change.fork,
    )
    changes.tell_forge(session, change)


def close_gaps(session: Session, ended: ChangeRow) -> None:
    """Called when the run of a push has ended."""
    pushes = Pushes(session, ended.project_id, ended.branch)
    if ended.run and ended.run.status == "failed" and artifacts.base_failed(session, ended.run.id):
        _go_past_base(session, pushes, ended)
    for push in pushes.all:
        if push.run and push.run.status != "cancelled" and push.state != "superseded" and pushes.has_gap(push):
            if push.run.finished_at and pushes.was_dropped(push):
                push.state = "superseded"
            elif push.run.finished_at:
                _launch_push(session, push, _choose_bases(pushes, push))
            elif runs.rebase_unclaimed(session, push.run.id, pushes.bases_for(push)):
                _choose_bases(pushes, push)


def _go_past_base(session: Session, pushes: Pushes, push: ChangeRow) -> None:
    """A base that no longer builds would keep the branch from ever being judged again."""
    broken = push.run and push.run.base
    since = takewhile(lambda each: broken not in (each.base, each.head), reversed(pushes.up_to(push)))
    if later := [each.base for each in since if each.base]:
        _launch_push(session, push, later[::-1][:MAX_BASES])


def _choose_bases(pushes: Pushes, push: ChangeRow) -> list[str]:
    bases = pushes.bases_for(push)
    push.compared_with = bases[0] if bases else None
    return bases


def _launch_push(session: Session, push: ChangeRow, bases: Sequence[str]) -> None:
    first, *others = bases or [""]
    push.run = launch(
        session, push.project, "push", head=push.head, base=first or None, base_rule="before_push", other_bases=others
    )
    changes.tell_forge(session, push)
