"""What `tell` keeps, finds, corrects and refuses."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icflib import Campaign, Dataset, InputError

BOUNDS = {"a": (0, 1), "b": (0, 1)}
POINT = {"a": 0.5, "b": 0.5}
WHOLE = {"y": 1.0, "trace": np.arange(50.0)}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "campaign.h5"


@given(st.permutations(range(12)), st.integers(0, 12), st.sampled_from([".6g", ".5g", ".2f", ".17g"]))
def test_results_in_any_order_and_rounded_find_their_points(order, told, form):
    campaign = Campaign(None, {"R": (1000, 1020), "n": (1e-3, 1)})
    points = campaign.ask(12)
    for row in [*order[:told], *order[:told]]:
        campaign.tell({name: float(format(x[row], form)) for name, x in points.items()}, {"y": [row, 1]})
    assert campaign.data.outputs.get("y", np.zeros((0, 2)))[:, 0].tolist() == sorted(order[:told])
    assert campaign.pending.ids.tolist() == sorted(row + 1 for row in order[told:])


def test_ids_find_points_that_rounding_has_made_alike():
    campaign = Campaign(None, {"R": (1000, 1020)})
    points = campaign.ask(12)
    table = pd.DataFrame({"R": points["R"].round(-1), "id": points.ids})[::-1]
    campaign.tell(table[:9], {"y": table["id"][:9]})
    campaign.tell(ids=[3, 1], outputs={"y": [3, 1]})
    campaign.tell(ids=2, outputs={"y": 2})
    assert campaign.data.outputs["y"].tolist() == points.ids.tolist() and len(campaign) == 12


def test_close_points_of_a_table_are_all_kept():
    x = np.concatenate([np.random.default_rng(0).random(500), np.linspace(0, 1, 41)])
    campaign = Campaign(None, {"a": (0, 1)})
    for _ in range(2):
        campaign.tell({"a": x}, {"y": np.sin(50 * x)})
    assert campaign.data.inputs["a"].tolist() == x.tolist()


@pytest.mark.parametrize("first", [{"y": 1.0}, {"y": 1.0, "trace": np.ones(7)}, {"trace": np.ones(99)}])
def test_an_odd_first_result_costs_one_run(path, first):
    given = iter([first, *[WHOLE] * 11])
    with pytest.warns(UserWarning, match="most runs.*run 1"):
        Campaign(path, BOUNDS).run(lambda point: next(given), 12)
    campaign = Campaign(path)
    assert campaign.data.outputs["trace"].shape == (11, 50) and "shapes" in campaign.failures[0][1]
    assert {name: y.tolist() for name, y in campaign.runs[1]["outputs"].items()} == {
        name: np.asarray(y).tolist() for name, y in first.items()
    }
    campaign.tell(ids=1, outputs=WHOLE)
    assert len(campaign.data) == 12


@pytest.mark.filterwarnings("ignore:Kept but not used")
def test_traces_of_every_length_stop_the_campaign_and_are_all_kept(path):
    campaign = Campaign(path, BOUNDS)
    with pytest.raises(InputError, match="differ in shape"):
        campaign.run(lambda point: {"trace": np.linspace(0, point["b"], 9 + int(999 * point["a"]))}, 200)
    for number, run in Campaign(path).runs.items():
        campaign.tell(ids=number, outputs={"trace": run["outputs"]["trace"][[0, -1]]}, replace=True)
    assert len(campaign) == 16 and np.array_equal(
        campaign.data.outputs["trace"][:, 1], campaign.data.inputs["b"]
    )


def test_an_output_can_be_added_later():
    campaign = Campaign(None, BOUNDS)
    points = campaign.ask(3)
    campaign.tell(points, {"y": [1, 2, 3]})
    campaign.tell(points, {"z": [4, 5, 6]})
    assert {name: y.tolist() for name, y in campaign.data.outputs.items()} == {"y": [1, 2, 3], "z": [4, 5, 6]}


def test_another_result_is_refused_unless_it_replaces_or_repeats():
    campaign = Campaign(None, BOUNDS)
    point = campaign.ask(1)
    rounded = {name: values.round(4) for name, values in point.items()}
    campaign.tell(point, {"y": [200]})
    with pytest.raises(InputError, match="200; now 2"):
        campaign.tell(rounded, {"y": [2]})
    campaign.tell(rounded, {"y": [2]}, replace=True)
    for _ in range(2):
        campaign.tell(rounded, {"y": [3]}, repeat=True)
        campaign.tell(point, {"y": [3]}, repeat=True)
    assert campaign.data.outputs["y"].tolist() == [2, 3]


def test_a_late_failure_leaves_a_finished_run_alone():
    campaign = Campaign(None, BOUNDS)
    points = campaign.ask(3)
    campaign.tell(ids=1, outputs={"y": 5})
    with pytest.warns(UserWarning, match="left as they were: run 1"):
        campaign.tell(ids=1, outputs={"y": np.nan})
        campaign.tell(points, failed="node lost")
    assert repr(campaign) == "Campaign(1 done, 2 failed, 0 pending)"


@pytest.mark.filterwarnings("ignore:Withdrawn")
@pytest.mark.parametrize("withdraw", [Campaign.withdraw, lambda c, point: c.tell(point, failed="bad deck")])
def test_a_withdrawn_result_returns_only_on_request(path, withdraw):
    campaign = Campaign(path, BOUNDS)
    campaign.tell(POINT, {"y": 200})
    withdraw(campaign, POINT)
    with pytest.warns(UserWarning, match="Left withdrawn"):
        campaign.tell(POINT, {"y": 200})
    assert not len(campaign.data) and Campaign(path).runs[1]["outputs"]["y"] == 200
    campaign.tell(POINT, {"y": 200}, replace=True)
    assert campaign.data.outputs["y"].tolist() == [200]
    withdraw(campaign, POINT)
    campaign.tell(POINT, {"y": 2})
    assert campaign.data.outputs["y"].tolist() == [2] and len(campaign) == 1


def test_the_result_of_a_cancelled_point_is_still_kept():
    campaign = Campaign(None, BOUNDS)
    points = campaign.ask(2)
    campaign.cancel(points)
    campaign.tell(points, {"y": [1, 2]})
    assert campaign.data.outputs["y"].tolist() == [1, 2]


def run_in(temperature, energy, axis, **units):
    units["y axes"] = units.pop("axis_unit")
    return Dataset({"T": [temperature]}, {"y": [[energy, 0]]}, units=units, axes={"y": [axis]})


def test_declared_units_are_converted_or_refused():
    campaign = Campaign(None, {"T": (1, 5000)}, units={"T": "eV"})
    campaign.tell(run_in(2, 3, [1, 2], T="keV", y="kJ", axis_unit="keV"))
    campaign.tell(run_in(40, 500, [1000, 2000], T="eV", y="J", axis_unit="eV"))
    for wrong, cause in [({"y": "m"}, "convert"), ({"axis_unit": "eV"}, "axis from 0.001")]:
        with pytest.raises(InputError, match=cause):
            campaign.tell(run_in(7, 1, [1, 2], **{"T": "eV", "y": "kJ", "axis_unit": "keV", **wrong}))
    data = campaign.data
    assert data.inputs["T"] == pytest.approx([2000, 40]) and data.outputs["y"][:, 0] == pytest.approx(
        [3, 0.5]
    )
    assert data.units == {"T": "eV", "y": "kJ", "y axes": "keV"}


def test_a_unit_is_not_pinned_on_earlier_results(path):
    Campaign(path, BOUNDS).tell(POINT, {"y": 2000})
    later = Dataset({"a": [0.1], "b": [0.1]}, {"y": [3.0]}, units={"y": "kJ"})
    with pytest.raises(InputError, match="no unit"):
        Campaign(path).tell(later)
    Campaign(path, units={"y": "J"}).tell(later)
    assert Campaign(path).data.outputs["y"] == pytest.approx([2000, 3000])
    with pytest.raises(InputError, match="'y' in J, not kJ"):
        Campaign(path, units={"y": "kJ"})
