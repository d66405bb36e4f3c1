from .figures.saving import save_figure as save_figure
from .workspaces.opening import open_workspace as open_workspace
from .workspaces.saving import save_workspace as save_workspace
