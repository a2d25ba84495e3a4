"""The equatorial X-ray camera: project an axisymmetric hot spot, blur it and sample it. Lengths in µm."""

import numpy as np

from icflib.physics.implosion import plasma
from icflib.physics.implosion.dynamics import LEGENDRE, SOLID_ANGLE

PIXELS = 60
AXIS = 3.0 * (np.arange(PIXELS) - (PIXELS - 1) / 2)  # pixel centres, of rows (z) and of columns (x)
RESOLUTION = 11.0  # full width at half maximum of the pinhole's blur
FWHM = float(np.sqrt(8 * np.log(2)))  # of a Gaussian, in standard deviations

_CELL = 2.0  # of the grid on which the emissivity is evaluated
_HEIGHTS = (_CELL * (np.arange(100) - 49.5)).astype(np.float32)
_RINGS = (_CELL * (np.arange(45) + 0.5)).astype(np.float32)
_CHUNK = 16  # images at a time, to stay in cache


def _blur(positions: np.ndarray) -> np.ndarray:
    """(position, pixel): the camera's response to a point, with negligible tails cut to exactly zero."""
    response = np.exp(-0.5 * ((positions[:, None] - AXIS) * FWHM / RESOLUTION) ** 2)
    return np.where(response > 1e-9, response, 0).astype(np.float32)


def _ring_response() -> np.ndarray:
    """(ring, column): the Abel transform and the blur, as the sum over points round each ring."""
    azimuths = np.pi * (np.arange(64) + 0.5) / 64
    return np.stack([ring * _blur(ring * np.cos(azimuths)).mean(axis=0) for ring in _RINGS])


_TO_ROWS, _TO_COLUMNS = _blur(_HEIGHTS).T, _ring_response()


def normalised(images: np.ndarray) -> np.ndarray:
    """Each image over its own mean, as float32."""
    return (images / images.mean(axis=(-2, -1), keepdims=True)).astype(np.float32, copy=False)


def _emissivity(
    radius: np.ndarray, centre: np.ndarray, offset: np.ndarray, p2: np.ndarray, p4: np.ndarray
) -> np.ndarray:
    """(N, height, ring), in arbitrary units, inside the surface r = radius exp(p2 P2 + p4 P4)."""
    z_squared = (_HEIGHTS[:, None] - offset) ** 2
    r_squared = z_squared + _RINGS**2
    mu_squared = z_squared / r_squared
    shape = (3 / 8 * p4 - p2 / 2) + mu_squared * (1.5 * p2 - 30 / 8 * p4 + 35 / 8 * p4 * mu_squared)
    x_squared = r_squared * np.exp(-2 * shape) / radius**2
    temperature = np.maximum(centre * plasma.profile(x_squared), 0.4)  # dark, yet clear of underflow
    return 1e9 * plasma.bremsstrahlung(temperature, plasma.FILTER)


def project(radius: np.ndarray, centre: np.ndarray, modes: np.ndarray) -> np.ndarray:
    """(N, 60, 60) images of hot spots of equivalent `radius`, central temperature `centre` and shape `modes`.

    `modes` is (3, N), as shares of the radius. Mode 1 moves the hot spot; 2 and 4 deform it at fixed volume.
    """
    swelling = np.cbrt(SOLID_ANGLE @ np.exp(3 * LEGENDRE[1:].T @ modes[1:]))
    spots = np.array([radius / swelling, centre, radius * modes[0], *modes[1:]], dtype=np.float32)
    images = np.empty((len(radius), PIXELS, PIXELS), dtype=np.float32)
    for start in range(0, len(radius), _CHUNK):
        rows = slice(start, start + _CHUNK)
        images[rows] = normalised(_TO_ROWS @ _emissivity(*spots[:, rows, None, None]) @ _TO_COLUMNS)
    return images
