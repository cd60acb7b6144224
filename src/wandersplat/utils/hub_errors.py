"""Advice for the errors of the Hugging Face Hub's client."""

from http import HTTPStatus


def explain_hub_denial(error: BaseException) -> str | None:
    """Return the fix if `error` or one of its causes is the Hub's refusal of access, and otherwise None."""
    cause: BaseException | None = error
    while cause is not None:
        # The class is identified by name, so that a policy that does not use the Hub does not import its client.
        is_hub_error = type(cause).__module__.startswith("huggingface_hub.")
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if is_hub_error and (status == HTTPStatus.UNAUTHORIZED or type(cause).__name__ == "GatedRepoError"):
            return (
                f"The Hugging Face Hub refused access (HTTP {status}). If the repository is gated, accept its terms on "
                "its page, and then log in with `hf auth login` or set HF_TOKEN."
            )
        cause = cause.__cause__
    return None
