"""Every error that this package raises on purpose. A message names the path, the cause and the next step."""


class OmeRegionsError(Exception):
    """The base of all our errors; its message is meant for the user."""


class SourceError(OmeRegionsError, ValueError):
    """An address does not lead to what was asked for."""


class MetadataError(OmeRegionsError, ValueError):
    """Metadata is broken, ambiguous or of a kind that is not supported."""


class RegionError(OmeRegionsError, ValueError):
    """A region, level or voxel size cannot be used."""


class TooLargeError(OmeRegionsError, ValueError):
    """A request or a file is past a stated limit."""


class TargetError(OmeRegionsError, ValueError):
    """An export may not, or could not, be written."""


class TargetExistsError(TargetError):
    """Something is at the target already, and overwriting was not asked for."""


class NothingStoredError(TargetError):
    """Every chunk of an image to be exported is absent, and an empty export was not asked for."""


class EditError(OmeRegionsError, ValueError):
    """An edit may not, or could not, be made. The edits are as they were."""


class ReadError(OmeRegionsError, OSError):
    """Stored bytes could not be fetched."""


class AccessDeniedError(ReadError):
    """The server or the file system refused a read."""


class CorruptDataError(ReadError):
    """Bytes arrived, but are not the chunk that the metadata describes."""


class NothingStoredWarning(UserWarning):
    """Every chunk of an image read was absent, so the result is the fill value."""


class CancelledError(OmeRegionsError):
    """The user cancelled the work."""
