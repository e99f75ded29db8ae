import json
import shutil
from base64 import b64decode

import yaml
from huggingface_hub import constants

from fleet.inventory import load
from fleet.jobs.operate.options import StopOptions
from fleet.jobs.serve.amend import amend
from fleet.jobs.serve.job import serve_model
from fleet.jobs.serve.options import ServeOptions
from fleet.jobs.serve.stop import remove_model
from fleet.progress import SILENT
from tests.standins.engines import install_docker, install_venv
from tests.standins.gpus import StandinGpus
from tests.support.cli import inv
from tests.support.ports import free_port
from tests.support.recordings import recording
from tests.support.weights import write_checkpoint

R1 = "deepseek-ai/DeepSeek-R1"
LLAMA = "meta-llama/Meta-Llama-3.1-70B"
QWEN = "Qwen/Qwen2.5-72B"
WEIGHT_BYTES = {R1: 688_586_727_753, LLAMA: 141_107_412_992, QWEN: 145_412_407_296}


def large_model(repository):
    """The real config, and weights of the real size."""
    config = recording(f"configs/{repository.replace('/', '--')}.json").read_bytes()
    return {"config.json": config, "model.safetensors": WEIGHT_BYTES[repository]}


def amend_model(**given):
    return amend(ServeOptions(**given), SILENT)


def stop_model(progress=SILENT, **given):
    return remove_model(StopOptions(**given), progress)


def add_to_entry(path, host, **keys):
    """As an operator edits the inventory's entry of the served model `m`."""
    inventory = yaml.safe_load(path.read_text())
    inventory["hosts"][host]["services"]["m"] |= keys
    path.write_text(json.dumps(inventory))


def flag(argv, name):
    return argv[argv.index(name) + 1]


class Bench:
    """The lab as an ordinary SSH host, named `box`."""

    def __init__(self, lab, hub, inventory, monkeypatch):
        self.lab, self.hub, self.inventory = lab, hub, inventory
        self.tools, self.venv = lab.home / "tools", lab.home / "venv"
        self.services = lab.host_dir / "services"
        self.units = lab.home / ".config/systemd/user"
        self.cache = lab.home / ".cache/huggingface/hub"
        self.port = free_port()
        # Other test processes share this loopback, and would choose the same default ports.
        monkeypatch.setattr("fleet.jobs.serve.vacancies.FIRST_PORT", free_port())
        hub.reset()
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(inventory.with_name("no-token")))
        self.declare(llamacpp={"binary": lab.lab.entry.engines["llamacpp"].binary})

    def declare(self, **engines):
        hosts = {"box": {"ssh": "lab", "engines": engines}}
        audit = {"min_disk": "100MiB"}  # The disk is that of the machine that runs the tests.
        self.inventory.write_text(
            json.dumps({"ssh_config": str(self.lab.ssh_config), "audit": audit, "hosts": hosts})
        )

    def equip(self, card, count=8, *, ck=True, engines=("atom", "vllm", "apr"), image=None):
        self.gpus = StandinGpus(self.tools, card, count)
        if image:
            install_docker(self.tools, self.gpus.state, image)
            self.declare(**{name: {"image": image} for name in engines})
        else:
            install_venv(self.venv, self.gpus.state, ck=ck)
            self.declare(**{name: {"venv": str(self.venv)} for name in engines})
        return self.gpus

    def preload(self, repository):
        """A large model that is on the hub, with its weights on the host already."""
        self.hub.publish(repository, large_model(repository))
        self.hub.seed(repository, self.cache)
        return repository

    def checkpoint(self, name="tiny"):
        folder = self.lab.home / "models" / name
        folder.mkdir(parents=True, exist_ok=True)
        write_checkpoint(folder)
        return folder

    def serve(self, model, **options):
        return serve_model(
            **{"host": "box", "name": "m", "port": self.port, **options}, model=str(model)
        )

    def command(self, model, *words, code=0, dry=False, env=None):
        task = ("serve", "--host", "box", "--name", "m", "--port", self.port, "--model", model)
        return inv(*["--dry"] * dry, *task, *words, code=code, env=env)

    def entry(self, name="m"):
        return load(self.inventory).host("box").services.get(name)

    def add_to_entry(self, **keys):
        add_to_entry(self.inventory, "box", **keys)

    def show(self, property, name="m"):
        return self.lab.run(f"systemctl --user show --value -p {property} fleet-serve-{name}")

    def process(self, part, name="m"):
        """The running server's `cmdline` or `environ`, as words."""
        text = self.lab.run(f"base64 /proc/{self.show('MainPID', name)}/{part}")
        return b64decode(text).decode().split("\0")[:-1]

    def traces(self):
        """Whatever serve has left on the host, other than models."""
        files = [*self.services.glob("*"), *self.units.rglob("fleet-*")]
        return (
            files
            + self.lab.run("systemctl --user --plain --no-legend list-units 'fleet-*'").splitlines()
        )

    def clear(self):
        for folder in self.services.glob("*"):
            stop_model(host="box", name=folder.name)
        for folder in (self.tools, self.lab.home / "models", self.cache):
            shutil.rmtree(folder, ignore_errors=True)
