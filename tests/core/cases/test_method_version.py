"""The same id must give the same inputs for as long as the method's version stands."""

import xxhash

from opgauge import dtypes
from opgauge.cases.inputs import make_inputs
from opgauge.records import METHOD_VERSION
from opgauge.suite.op_plan import Abilities
from opgauge.suite.planning import plan_suite
from opgauge.suite.reading import parse_suite

# Add a line for a new version. Never change one that was released.
DIGESTS = {3: "d5267dc69754ece0"}
# In 16 bits, so that the last bits of a machine's own exp and log are rounded away.
SUITE = "framework: torch\nops: [softmax, add, cross_entropy, matmul]\ndtypes: [bfloat16, int32]"


def test_generated_inputs_are_pinned_to_the_method():
    cases = plan_suite(parse_suite(SUITE).suite, Abilities(dtypes.ALL, gradients=True), None, ["accuracy"]).cases
    small = [case for _, case in sorted(cases.items()) if case.size < 20_000]
    assert len({case.values for case in small}) > 15
    digest = xxhash.xxh3_64()
    for case in small:
        digest.update(b"".join([case.id.encode(), *(each.tobytes() for each in make_inputs(case))]))
    assert digest.hexdigest() == DIGESTS[METHOD_VERSION]
