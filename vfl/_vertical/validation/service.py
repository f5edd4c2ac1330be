"""Cross-validation, as shared code knows it."""

from vfl._vertical.job.family import Service
from vfl._vertical.job.parties import read_table
from vfl._vertical.validation.leakage import leakage
from vfl._vertical.validation.refits import host_validate

VALIDATION = Service(read=read_table, host_roles={"validate": host_validate}, leakage=leakage)
