"""Fast paths: ways to skip scheduling work that never change a decision.

Each module builds on those before it:

- `screening`: the flavors and topology domains of a simple workload.
- `preemption_bounds`: each queue's free quota, and whether it has anyone to preempt.
- `refusals`: the proof that a waiting shape is refused, kept from run to run.
- `skipped_heads`: one cycle without the refused heads.
- `skipped_queues`: a run of cycles without the queues whose heads are refused.
"""

from typing import Literal

USE: Literal["when_faster", "always", "never"] = "when_faster"
"""The one switch for every fast path. Tests compare "always" and "when_faster" with the plain cycle, "never"."""
