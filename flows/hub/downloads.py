"""Downloads a file from the Hugging Face hub, and explains a failure."""

import os
from pathlib import Path

from ...schemas.errors import TextmillError, TransientError


def download(repository: str, revision: str | None, name: str) -> Path | None:
    """Returns the cached file, or None if the repository has no such file.

    The hub's client honours HF_ENDPOINT, HF_HUB_OFFLINE, HF_HOME and HF_TOKEN.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import constants, errors, hf_hub_download

    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except errors.LocalEntryNotFoundError as error:
        # A mirror may answer with a bare 404, which the client does not take for a missing file.
        status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
        if status == 404 or (constants.HF_HUB_OFFLINE and name != "config.json"):
            return None
        if constants.HF_HUB_OFFLINE:
            raise TextmillError(
                f"{repository} is no folder and not in the hub's cache, and HF_HUB_OFFLINE is set."
            ) from None
        cause = str(error.__cause__ or "no answer").strip().partition("\n")[0]
        raise TextmillError(
            f"{repository} is no folder, and the hub at {constants.ENDPOINT} did not give its "
            f"{name} ({cause}). Check the name and HF_ENDPOINT, or set HF_HUB_OFFLINE=1."
        ) from None
    except errors.EntryNotFoundError:
        return None
    except errors.RevisionNotFoundError:
        raise TextmillError(f"{repository} has no revision {revision!r}.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise TextmillError(
            f"{repository} is neither a folder nor a model that the hub at {constants.ENDPOINT} "
            "will give. Check the name. A private or gated model needs HF_TOKEN."
        ) from None
    except errors.HfHubHTTPError as error:
        raise TransientError(f"{repository}: the hub failed: {str(error).strip()}") from None
