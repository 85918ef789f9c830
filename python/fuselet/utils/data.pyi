from fuselet.data import *  # noqa: F403
