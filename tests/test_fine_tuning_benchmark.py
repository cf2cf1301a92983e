import re

from experiments.benchmarks import fine_tuning


def test_a_fine_tuned_network_learns_each_label(data, capsys):
    table = data / "labels.csv"
    fine_tuning.main(table, table, ("state", "object"), "resnet18.a1_in1k", width=32, height=32, epochs=3)
    accuracies = dict(re.findall(r"^(\w+): ([\d.]+)% of", capsys.readouterr().out, re.MULTILINE))
    assert list(accuracies) == ["state", "object"]
    assert min(map(float, accuracies.values())) > 50  # chance is a third
