"""The models under which the real measurements are checked."""

import numpy as np
import scipy.sparse
from scipy.special import fresnel

DISTANCES = np.linspace(1.5, 6, 226)  # nm
RADII = np.logspace(0.5, 3.5, 91)  # nm
RELAXATION_TIMES = np.logspace(-2, 1, 100)  # s


def dipolar(t):
    """Return the dipolar kernel at times t in microseconds, and the two free terms."""
    w = (2 * np.pi * 52.04 * np.abs(t)[:, None] / DISTANCES**3).clip(1e-12)
    z = np.sqrt(6 * w / np.pi)
    s, c = fresnel(z)
    return (c * np.cos(w) + s * np.sin(w)) / z, np.column_stack([np.ones_like(t), t])


def epr(folder):
    with np.load(folder / "epr_scans/scans.npz") as file:
        scans, t = file["scans"][:111].astype(complex), file["t_us"]
    real = (scans * np.exp(-1j * np.angle(scans[:, :250].sum(axis=1, keepdims=True)))).real
    return (real / real[:, :250].mean(axis=1, keepdims=True))[:, 30:140], *dipolar(t[30:140] - 0.36)


def deer(folder):
    with np.load(folder / "deer_labs/traces.npz") as file:
        for k, zero in enumerate([0.130, 0.121, 0.295, 0.149, 0.168], 1):
            v, t = file[f"v{k}"], file[f"t{k}_us"] - zero
            y, kept = (v * np.exp(-1j * np.angle(v.sum()))).real, (t >= 0) & (t <= 0.85 * t.max())
            yield (y / y.max())[kept].astype(float), *dipolar(t[kept])


def dls(folder):
    data = dict(np.load(folder / "dls_repeats/correlograms.npz"))
    for k, angle in enumerate(data["angle_deg"]):
        g, tau = data["g2_minus_1"][:, k, data["tau_ms"] >= 0.001], data["tau_ms"][data["tau_ms"] >= 0.001]
        stop = np.argmax(g.mean(axis=0) < 0.05)
        q = 4 * np.pi * data["refractive_index"] * np.sin(np.radians(angle) / 2) / (data["wavelength_nm"] * 1e-9)
        rate = 1.380649e-23 * data["temperature_k"] * q**2 / (6e-12 * np.pi * data["viscosity_mpa_s"] * RADII)
        yield np.sqrt(g[:, :stop]), np.exp(-1e-3 * np.outer(tau[:stop], rate))


def nmr(folder):
    data = dict(np.load(folder / "nmr_t2/decays.npz"))
    for kind in ("pure", "fuel"):
        kernel = np.exp(-np.divide.outer(data[f"t_{kind}_s"].astype(float), RELAXATION_TIMES))
        for name, decays in zip(data[f"{kind}_names"], data[kind], strict=True):
            yield str(name), decays, kernel


def galaxy(folder, name):
    from astropy.io import fits

    image, psf = (fits.getdata(folder / f"galaxies/{name}{end}.fits") for end in ("", "_psf"))
    image, psf = (image[2], psf[2]) if name == "subaru" else (image, psf)
    return image, psf / psf.sum()


def subaru_score(folder, image):
    """Return the correlation with the Hubble image, smoothed and resampled to Subaru's grid."""
    from scipy.ndimage import gaussian_filter, map_coordinates

    i, j = np.indices((50, 50))
    smooth = gaussian_filter(galaxy(folder, "hubble")[0].astype(float), 2.8)
    reference = map_coordinates(smooth, [(i - 2.355) * 5.6, (j - 1.815) * 5.6], order=1)
    return np.corrcoef(reference[5:45, 5:45].ravel(), image[5:45, 5:45].ravel())[0, 1]


def sky_std(image):
    return np.concatenate([image[:60], image[190:]]).std()


def lensless(folder):
    from tifffile import imread

    frame, psf = (imread(folder / f"lensless/{name}.tif") - 49.3 for name in ("hand", "psf"))
    return frame, psf / psf.sum()


def tooth(folder):
    """Return the sinogram (181, 320) and its angles in radians."""
    data = dict(np.load(folder / "ct_tooth/tooth.npz"))
    dark, flat = data["dark"].mean(axis=0)[0], data["flat"].mean(axis=0)[0]
    y = -np.log((data["counts"][:, 0].astype(float) - dark) / (flat - dark))
    return y.reshape(181, 320, 2).mean(axis=2), np.radians(data["theta_deg"])


def projector(angles):
    i, j = np.indices((192, 192)).reshape(2, -1)
    s = np.outer(np.cos(angles), j - 96) + np.outer(np.sin(angles), 96 - i) + 147.5
    low = np.floor(s).astype(int)
    rows = (low + 320 * np.arange(len(angles))[:, None]).ravel()
    columns, high = np.tile(np.arange(192**2), 2 * len(angles)), (s - low).ravel()
    entries = 2 * np.append(1 - high, high), (np.append(rows, rows + 1), columns)
    return scipy.sparse.csr_array(entries, shape=(320 * len(angles), 192**2))
