import litefuse
from litefuse.compiler.merging import tiny
from litefuse.tools.explain import as_lines
from tests.support.explained import explanation_of, hostile_model, long_model, small_model
from tests.support.targets import TARGETS

SIMULATOR = next(target for target in TARGETS if target.name == "simulator_fp32")


def test_the_summary_comes_first_and_the_kernels_last():
    lines = SIMULATOR.open(small_model()).explain().split("\n")
    assert lines[1] == "operators   9: 7 in kernels, 1 folded into constants, 1 with no work of their own"
    assert [line for line in lines if line.endswith(":")] == ["Rewrites:", "Refusals:", "Memory:", "Kernels:"]
    assert any(line.endswith("PAD #1, CONV_2D #2, ADD #3, RELU #4") for line in lines)
    assert "     absorbs 'product' (1, 4, 5, 8)" in lines
    assert any("declined at PAD (operator 7), CONV_2D (operator 8): it pads the batch" in x for x in lines)


def test_the_brief_form_of_a_long_model_is_a_screen_and_a_line_for_each_kernel(monkeypatch):
    monkeypatch.setattr(tiny, "MOST", 0)
    report = explanation_of(SIMULATOR.open(long_model(120)))
    lines = as_lines(report, brief=True)
    assert len(report.operators) == 600
    assert lines.index("Kernels:") < 24
    assert len(lines) - lines.index("Kernels:") - 1 == len(report.kernels)
    assert max(map(len, lines)) <= 110


def test_hostile_names_stay_text(hostile_operator):
    text = SIMULATOR.open(hostile_model()).explain()
    assert all(line.isprintable() for line in text.split("\n"))
    assert r"../<b>\x1b[2J</script> #0" in text
    assert r"\u202egnp.exe" in text


def test_a_closed_model_can_still_be_explained():
    with litefuse.load(small_model(), backend="opencl") as model:
        text = model.explain()
    assert model.explain() == text
