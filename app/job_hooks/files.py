"""The error of the job hooks' installer, and the wording of its file errors."""

from app.scaler.hosts.backend import BackendError


class AdmissionError(BackendError):
    """The hooks cannot be installed or kept up to date. The message is for the operator."""


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)
