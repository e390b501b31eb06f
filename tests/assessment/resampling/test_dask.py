"""Screening and resampling give the same results on a Dask cluster, through joblib alone."""

import joblib
import pytest
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal

import prsrecal as pr

COHORT = pr.datasets.simulated_cohort(2000, seed=5)
SCORES = {f"s{k}": COHORT["pgs"] + k * COHORT["PC4"] / 50 for k in range(60)}
GROUP_ESTIMATOR = pr.ByGroup(
    pr.LogisticRecalibration(pr.BinaryModel.from_risk("published_risk")), "sex"
)
COX_ESTIMATOR = pr.SurvivalRecalibration(pr.datasets.rotterdam_model())
OUTCOME = pr.TimeToEvent("years", "event", horizon=5)
JOBS = {
    "screen": lambda jobs: pr.screen([*SCORES, "sex"], COHORT.assign(**SCORES), "disease", jobs),
    "folds": lambda jobs: (
        pr.cross_validate(GROUP_ESTIMATOR, COHORT, "disease", 4, 1, n_jobs=jobs).metrics
    ),
    "bootstrap": lambda jobs: (
        pr.bootstrap(COX_ESTIMATOR, pr.datasets.gbsg(), OUTCOME, 30, 1, n_jobs=jobs).optimism
    ),
}


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Port 0 selects a free port.
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


def count_executed_tasks(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize("job", JOBS)
def test_dask_result_equals_single_process_result(client, job):
    initial_task_count = count_executed_tasks(client)
    with joblib.parallel_config(backend="dask", client=client):
        distributed_result = JOBS[job](-1)
    assert count_executed_tasks(client) > initial_task_count
    assert_frame_equal(distributed_result, JOBS[job](1), check_exact=True)
