from .spool import InDatabase as InDatabase
