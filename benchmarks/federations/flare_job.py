"""Submits FedAvg to a running FLARE server, with its fastest settings. Runs in FLARE's Python."""

import json
import sys
import time
from pathlib import Path

from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.client.config import ExchangeFormat
from nvflare.fuel.flare_api.flare_api import new_secure_session

POLL_S = 0.05
TRANSFER = {"tensor_download_chunk_size": 32 << 20}


class TunedRecipe(FedAvgRecipe):
    """The recipe has no argument for how often its controller looks for results."""

    def _get_controller_kwargs(self) -> dict[str, float]:
        return {"task_check_period": POLL_S}


def submit(
    kits: Path, *, shapes: list[list[int]], quantisation: str, sites: int, admin: str
) -> None:
    """Wait for the sites to register, then submit a job of more rounds than will be timed."""
    recipe = TunedRecipe(
        name="job",
        model={"class_path": f"{__package__}.flare_model.Tensors", "args": {"shapes": shapes}},
        min_clients=sites,
        num_rounds=1000,
        train_script=str(Path(__file__).with_name("flare_site.py")),
        server_expected_format=ExchangeFormat.PYTORCH,
    )
    recipe.add_server_config({"server": {"task_request_interval": POLL_S}, **TRANSFER})
    recipe.add_client_config({"default_task_fetch_interval": POLL_S, **TRANSFER})
    if quantisation:
        _quantise(recipe, quantisation)
    recipe.export(str(kits / "jobs"))
    session = new_secure_session(admin, str(kits / admin))
    while len(session.get_system_info().client_info) < sites:
        time.sleep(0.5)
    session.submit_job(str(kits / "jobs" / "job"))
    session.close()


def _quantise(recipe: FedAvgRecipe, kind: str) -> None:
    # These import bitsandbytes, which nothing else needs.
    from nvflare.app_opt.pt.quantization.dequantizer import ModelDequantizer
    from nvflare.app_opt.pt.quantization.quantizer import ModelQuantizer

    recipe.add_server_output_filter(ModelQuantizer(kind), ["train"])
    recipe.add_client_input_filter(ModelDequantizer(), ["train"])
    recipe.add_client_output_filter(ModelQuantizer(kind), ["train"])
    recipe.add_server_input_filter(ModelDequantizer(), ["train"])


if __name__ == "__main__":
    submit(Path(sys.argv[2]), **json.loads(sys.argv[1]))
