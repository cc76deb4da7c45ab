from mortise_common.api.spec import Autoscaling
from mortise_operator.deciding.autoscaler import Autoscaler

SETTINGS = Autoscaling(min_replicas=0, max_replicas=4, target_in_flight=10, scale_down_delay_seconds=60)


class Run:
    """An autoscaler that is told the load once a second, and whose advice is taken."""

    def __init__(self, replicas, settings=SETTINGS, wake=None):
        self.now, self.replicas, self.settings = 0, replicas, settings
        self.autoscaler = Autoscaler(replicas, wake, self.now)

    def under(self, in_flight, *, seconds, complete=True):
        for _ in range(seconds):
            self.now += 1
            self.autoscaler.observe(in_flight, self.settings, self.now, complete=complete)
            self.replicas = self.autoscaler.recommend(self.replicas, self.settings, self.now)
        return self.replicas


def test_workers_are_added_within_seconds_up_to_the_limit():
    run = Run(1)

    assert run.under(10, seconds=10) == 1
    assert run.under(25, seconds=7) == 3
    assert run.under(1000, seconds=7) == 4


def test_one_spike_adds_no_worker():
    run = Run(1)
    run.under(2, seconds=10)

    assert run.under(30, seconds=1) == run.under(2, seconds=10) == 1


def test_workers_are_removed_only_after_a_quiet_spell():
    run = Run(1)
    run.under(30, seconds=10)

    assert run.under(1, seconds=59) == 3
    assert run.under(1, seconds=10) == 1
    assert run.under(0, seconds=59) == 1
    assert run.under(0, seconds=10) == 0


def test_the_minimum_stays():
    assert Run(0, SETTINGS.model_copy(update={"min_replicas": 2})).under(0, seconds=100) == 2


def test_a_restart_of_the_operator_removes_no_worker_early():
    run = Run(3)

    assert run.under(0, seconds=60) == 3
    assert run.under(0, seconds=1) == 0


def test_no_worker_is_removed_while_a_gateway_does_not_answer():
    run = Run(2)

    assert run.under(0, seconds=200, complete=False) == 2
    assert run.under(40, seconds=10, complete=False) == 4


def test_only_a_new_wake_annotation_wakes():
    run = Run(0, wake="earlier")

    run.autoscaler.notice_wake("earlier", run.now)
    assert run.under(0, seconds=1) == 0
    run.autoscaler.notice_wake("later", run.now)
    assert run.under(0, seconds=1) == 1
    assert run.under(0, seconds=61) == 0
