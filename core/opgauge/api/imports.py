"""What the service answers to another tool's result file."""

from pydantic import Field

from opgauge.api.protocol import Reply, Run

MAX_FILE_BYTES = 64 << 20


class Imported(Reply):
    run: Run
    created: bool = Field(description="False where these results were stored before.")
    tool: str
    commit: str
    machine: str
    seconds: dict[str, float] = Field(description="By benchmark, the median time of one call.")
    skipped: dict[str, str] = Field(description="By benchmark, why it has no time.")
    remarks: list[str] = Field(default=[], description="What to know before trusting or looking for the results.")
