from opgauge_cli.serving import running_service
from service.forge import Forge
from service.lab import EXP, Lab
from service.samples import TOKEN, eventually


def test_a_verdict_outlasts_a_forge_that_is_down_and_a_restart_in_the_middle_of_a_bisection(tmp_path, repository):
    options = {"data": tmp_path / "data", "port": 0, "token": TOKEN, "local_worker": False}
    with Forge("github") as forge:
        forge.down = True
        with running_service(**options) as served:
            lab = Lab(served, repository, forge)
            lab.client.automate(lab.name, notify_url=f"{forge.url}/chat/secret")
            shas = [lab.commit({EXP: 100} if number == 2 else None) for number in range(8)]
            lab.push(lab.first, shas[-1])
            lab.settle(work=False)
            eventually(lambda: lab.work() or len(lab.jobs) == 2)
            assert "HTTP 503" in next(lab.client.deliveries(lab.name)).answer_problem
        forge.down, forge.lose_replies = False, 1
        with running_service(**options) as served:
            lab.connect(served)
            lab.settle()
            eventually(lambda: forge.chat and forge.comments and f"Culprit: {shas[2]}" in forge.comments[0]["body"])
            lab.settle()
    assert (forge.states(shas[-1])[-1], len(forge.comments), len(forge.chat)) == ("failure", 1, 1)
