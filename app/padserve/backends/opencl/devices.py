"""Which OpenCL devices this host offers."""

import pyopencl as cl

from padserve.backends.opencl.faults import check_process
from padserve.errors import BackendUnavailable

_RUSTICL_ADVICE = " until RUSTICL_ENABLE names its driver, such as panfrost, iris, radeonsi or llvmpipe"


def find_devices(selector: str | None = None) -> list[cl.Device]:
    """GPUs and accelerators first. `selector` is an index into that list, or part of a device's or platform's name."""
    check_process()
    devices = _usable_devices()
    wanted = (selector or "").strip().casefold()
    if wanted.isdecimal() and int(wanted) < len(devices):
        return [devices[int(wanted)]]
    # A single digit is always an index. A longer number may be a model, such as 4090.
    is_index = wanted.isdecimal() and len(wanted) == 1
    matches = [d for d in devices if not is_index and any(wanted in n.casefold() for n in (d.name, d.platform.name))]
    if not matches:
        listing = "; ".join(f"{index}: {d.name.strip()} ({d.platform.name})" for index, d in enumerate(devices))
        raise BackendUnavailable(f"no OpenCL device matches {selector!r}; the devices are {listing}")
    return matches


def _usable_devices() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise BackendUnavailable(f"no OpenCL driver is installed ({error})") from error

    devices: list[cl.Device] = []
    reasons = []
    for platform in platforms:
        try:
            listed = [(device, _flaw(device)) for device in platform.get_devices()]
            # A driver that is registered twice lists its devices twice. Twin cards on one platform both stay.
            known = {_identity(device) for device in devices}
            devices += [device for device, flaw in listed if not flaw and _identity(device) not in known]
        except cl.Error as error:
            reasons.append(f"{platform.name}: {error}")
            continue
        reasons += [f"{device.name.strip()} {flaw}" for device, flaw in listed if flaw]
        if not listed:
            reasons.append(f"{platform.name} lists no device{_RUSTICL_ADVICE if platform.name == 'rusticl' else ''}")
    if not devices:
        raise BackendUnavailable(f"there is no usable OpenCL device: {'; '.join(reasons) or 'no driver is installed'}")
    return sorted(devices, key=lambda device: not device.type & (cl.device_type.GPU | cl.device_type.ACCELERATOR))


def _identity(device: cl.Device) -> tuple[str, str, str]:
    return device.platform.name, device.driver_version, device.name


def _flaw(device: cl.Device) -> str | None:
    if not device.available:
        return "is not available"
    if not device.compiler_available:
        return "has no compiler"
    return None if device.endian_little else "is big-endian"
