"""A FLARE site's training script, run inside its job process."""

import nvflare.client as flare

from benchmarks.federations.flare_model import Tensors
from benchmarks.federations.site_work import work


def main() -> None:
    """Load each round's weights into a model, change them, and send them back."""
    flare.init()
    model = None
    while flare.is_running():
        weights = flare.receive().params
        if model is None:
            model = Tensors([weights[f"tensors.{at}"].shape for at in range(len(weights))])
        model.load_state_dict(weights)
        del weights
        work([parameter.detach() for parameter in model.parameters()])
        flare.send(flare.FLModel(params=model.state_dict(), meta={"NUM_STEPS_CURRENT_ROUND": 1}))


if __name__ == "__main__":
    main()
