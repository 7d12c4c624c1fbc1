"""Moving arrays to the device without making the host wait for it."""

import numpy as np
import torch
from torch import Tensor


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """A tensor must come from `ready_for`."""
    tensor = values if isinstance(values, Tensor) else ready_for(values, device)
    return tensor.to(device, non_blocking=device.type == "cuda")


def ready_for(values: np.ndarray, device: torch.device) -> Tensor:
    """float64 becomes float32, which every device has. Only a pinned copy is asynchronous."""
    kind = np.float32 if values.dtype == np.float64 else None
    tensor = torch.from_numpy(np.ascontiguousarray(values, kind))
    return tensor.pin_memory() if device.type == "cuda" else tensor
