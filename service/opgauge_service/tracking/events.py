"""What the store tells of a run, inside the transaction that changes it."""

from sqlalchemy.orm import Session

from opgauge.errands import Annex


def annex_arrived(session: Session, run_id: int, annex: Annex) -> None:
    pass


def run_ended(session: Session, run_id: int) -> None:
    pass
