import matplotlib
import numpy as np

import icflib
from icflib import plots
from icflib.data.scaling import Scaling
from icflib.plots import style


def test_our_figures_have_our_style_and_the_users_settings_stay_theirs():
    assert matplotlib.rcParams["image.cmap"] == matplotlib.rcParamsOrig["image.cmap"] != "magma"
    with matplotlib.rc_context({"image.cmap": "grey", "font.size": 20}):
        before = dict(matplotlib.rcParams)
        figure, (ax,) = plots.panels(title="Title")
        assert ax.imshow([[0, 1]]).get_cmap().name == "magma"
        ax.set(title="a", xlabel="b")
        (line,) = ax.plot([0, 1], label="c")
        assert (line.get_color(), ax.legend().get_texts()[0].get_size()) == (style.BLUE, 9)
        assert figure._repr_png_()[0].startswith(b"\x89PNG")
        assert {text.get_size() for text in [ax.xaxis.label, *ax.get_xticklabels()]} == {9}
        assert dict(matplotlib.rcParams) == before


def test_every_kind_of_input_is_drawn_whether_or_not_the_shots_record_it():
    rng = np.random.default_rng(0)
    inputs = {"x": rng.random(30), "pulse": rng.random((30, 8)), "metal": np.array(["Be", "$C$"] * 15)}
    sims = icflib.Dataset(inputs, {"y": rng.random(30)})
    for shots, pulses in (sims[:3], 3), (icflib.Dataset({}, {"y": [1.0]}), 0):
        _, pulse, metal = plots.distributions(sims, shots, Scaling.fit(sims), "inputs").axes
        assert len(pulse.lines) == pulses and [bar.get_height() for bar in metal.patches] == [15, 15]


def test_an_axis_spells_its_unit_as_print_does():
    units = {"a": "g/cm**3", "b": "um", "c": "dimensionless", "d": "quantum s^-1", "e": "Hz^0.5"}
    labels = ["a [g/cm³]", "b [µm]", "c", "d [quantum s⁻¹]", "e [Hz^0.5]"]
    assert [style.label(name, units) for name in units] == labels
