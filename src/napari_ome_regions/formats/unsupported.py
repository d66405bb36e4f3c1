"""The names of formats that people have, and that we do not read."""

from __future__ import annotations

from collections.abc import Iterable

_FIJI = "Save it as OME-TIFF or OME-Zarr first, as with Fiji's Bio-Formats."
_FORMATS = {
    (".dm3", ".dm4", ".dm5"): ("Gatan DigitalMicrograph", _FIJI),
    (".czi",): ("Zeiss CZI", _FIJI),
    (".lsm",): ("Zeiss LSM", _FIJI),
    (".txm", ".txrm"): ("Zeiss Xradia", _FIJI),
    (".lif",): ("Leica LIF", _FIJI),
    (".nd2",): ("Nikon ND2", _FIJI),
    (".oib", ".oif", ".oir", ".vsi"): ("Olympus", _FIJI),
    (".ims",): ("Imaris", _FIJI),
    (".am", ".amiramesh"): ("Amira", _FIJI),
    (".nii", ".nii.gz"): ("NIfTI", _FIJI),
    (".nrrd", ".nhdr"): ("NRRD", _FIJI),
    (".dcm", ".dicom"): ("DICOM", _FIJI),
    (".mha", ".mhd"): ("MetaImage", "Save it as a TIFF first."),
    (".ser", ".emi", ".emd"): ("FEI TIA or Velox", "Export it as TIFF or MRC first."),
    (".eer",): ("Falcon EER", "Sum its frames into an MRC file first."),
    (".wkw",): ("webKnossos WKW", "Have webKnossos convert the dataset to zarr first."),
    (".vsv", ".vsvi", ".vss", ".vsseg"): ("VAST", "Export it from VAST as sections first."),
    (".mod",): ("an IMOD model", "Paint it into an MRC file with imodmop first."),
    (".model",): ("a MIB model", "Save it from MIB as TIFF or zarr first."),
    (".ilp",): ("an ilastik project", "Open what ilastik exports from it."),
    (".npy", ".npz"): ("NumPy", "Save the array as zarr or TIFF first."),
    (".raw", ".dat"): ("raw data without a header that we know", "Save it as a TIFF first."),
    (".mrc.gz", ".map.gz", ".mrc.bz2", ".tif.gz"): ("a compressed file", "Unpack it first."),
    (".gif", ".webp", ".pgm", ".psd"): ("a kind of picture", "Save it as TIFF or PNG first."),
}


def unsupported(names: Iterable[str]) -> str | None:
    """A message about the first of these files whose format we know by name."""
    for name in names:
        for suffixes, (title, advice) in _FORMATS.items():
            if suffix := next((item for item in suffixes if name.lower().endswith(item)), None):
                return f"{name} is {title} ({suffix}), which is not supported. {advice}"
    return None
