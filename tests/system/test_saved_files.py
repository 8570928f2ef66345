"""Files as people type, paste and save them."""

import pytest


@pytest.mark.parametrize(
    ("value", "advice"),
    [("no", "false"), ("[1, {a: Yes}]", "true"), ("None", "null"), ("0,05", "a number")],
)
def test_config_that_is_text_by_a_slip_gets_a_warning(lab, value, advice):
    job = lab.folder / "job.yaml"
    job.write_text(f"name: a\nrounds: 1\nconfig:\n  x: {value}\n")
    for words in (["check", "job.yaml"], ["invite", "job.yaml", "a"]):
        said = lab.roundel(*words).stderr
        assert "warning: job.yaml:4: " in said and f"as text; write {advice}" in said
    job.write_text(f'name: a\nrounds: 1\nconfig:\n  x: "{value}"\n  no: [false, none, 0.05]\n')
    assert lab.roundel("check", "job.yaml").stderr == ""


def test_an_invite_pasted_with_its_surroundings_is_explained(lab):
    lab.job(rounds=1)
    invite = lab.invite("a")
    invite.write_text(f"Here is yours:\n```json\n{invite.read_text()}```\n")
    said = lab.roundel("site", invite, "--data", "a.csv", status=2).stderr
    assert "has other text before the invite" in said
