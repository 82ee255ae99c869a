"""Every interval that the guarantees name, in seconds. Tests shorten them; users cannot."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Timing:
    call: float = 8.0  # Under the exporters' 10 s, so that they hear why a call failed.
    kubelet_gap: float = 1 / 48  # Under 50 calls a second even when two arrive bunched.
    slow_call: float = 0.1  # Beside a List that takes longer, allocatable is asked for at once.
    allocatable_age: float = 5.0  # Under an exporter's interval, so each of its polls reads anew.
    kubelet_startup: float = 30.0  # How long a new kubelet may take to list all that it has.
    checkpoint_reader: float = 2.0
    watch_lag: float = 0.25  # How long the watch may take to name a pod that was just admitted.
    confirmation: float = 1.0  # How long callers wait for a GET.
    lookup_gap: float = 1.0  # Between two GETs of one pod.
    confirmation_request: float = 5.0
    confirmation_pause: tuple[float, float] = (1.0, 10.0)

    request: float = 30.0
    watch_length: tuple[int, int] = (30, 50)
    watch_overdue: float = 5.0
    watch_probation: float = 1.0
    backoff: tuple[float, float] = (1.0, 30.0)

    socket_check: float = 1.0
    first_call: float = 0.2  # From a client's connecting until it has sent its call.
    successor_answer: float = 1.0
    handover: float = 20.0  # With `call`, under the 30 s that a pod is given to stop.
    unread_reply: float = 1.0
    unread_connection: float = 10.0  # An exporter has given up on its call by then.
    http_connection: float = 10.0
    snapshot_connection: float = 600.0  # With the wait for its turn.
    unread_snapshot: float = 30.0
    binding: float = 5.0  # How long a Pending pod keeps the fingerprints apart: one usual resync.
    unmatched: float = 120.0  # Longer than pods take to settle. After that the log names them.
    wake_gap: float = 0.5
    wake_repeats: tuple[float, ...] = (5.5, 6.5)  # Just after a scheduler's usual resync of 5 s.
    sample: float = 15.0

    state_gap: float = 0.1  # Between two states of one node, so that a burst makes few Lists.
    state_poll: float = 0.5  # For what no pod's event tells, such as a device's failure.
    state_heartbeat: float = 10.0
    state_age: float = 30.0  # Two heartbeats and a slow call. After that a state is old.
    state_backoff: tuple[float, float] = (0.5, 5.0)
    write: float = 10.0  # For a Binding. Two of them and `settling` fit in the chart's httpTimeout.
    settling: float = 2.0  # How long a bind or a preemption waits for a node that is changing.
    tick: float = 0.05  # Between two looks at the waiting pods and at the deadlines.
    unanswered_pod: float = 30.0  # After a start, how long kube-scheduler has to come to a pod.
    judging: float = 0.1  # For one call. The nodes that are left are judged between calls,
    judging_slice: float = 0.002  # for so long at a time.
    choice: float = 0.5  # How long the next pod waits to learn which node the last one got.
    chosen: float = 660.0  # kube-scheduler waits 10 minutes for a pod's volumes.
    woken: float = 10.0  # For a pod whose room has come, to be filtered again.
    preempt_verb: float = 0.2  # A longer search for victims goes on after the answer.
    offer: float = 10.0  # How long a call lets the extender evict. No Lease changes hands so fast.
    overdue: float = 60.0  # For a bound pod to be reported, or an ending one to go after grace.
    rejection_pause: tuple[float, float] = (10.0, 600.0)
    new_message: float = 0.05  # Between two changes of a waiting pod's message, on average.
