"""The numbers of the two binary interfaces: MPICH's first, and then Open MPI's."""

from enum import IntEnum

from emu.integrations.mpi.abi import either

UNDEFINED = -32766
PROC_NULL, ANY_SOURCE, ROOT, ANY_TAG = either(-1, -2), either(-2, -1), either(-3, -4), -1
TAG_UB = either(2**28 - 1, 2**31 - 1)
IN_PLACE, STATUS_IGNORE = either(-1, 1), either(1, 0)  # addresses
UNWEIGHTED, WEIGHTS_EMPTY = 2, 3  # addresses too. MPICH leaves them to the library, and door.c has the same
IDENT, CONGRUENT, SIMILAR, UNEQUAL = range(4)
THREAD_MULTIPLE = 3
MAX_OBJECT_NAME, MAX_ERROR_STRING = either(128, 64), either(512, 256)
MAX_INFO_KEY, MAX_INFO_VALUE = either(255, 36), either(1024, 256)


class ErrorClass(IntEnum):
    BUFFER = 1
    COUNT = 2
    TYPE = 3
    TAG = 4
    COMM = 5
    RANK = 6
    ROOT = either(7, 8)
    GROUP = either(8, 9)
    OP = either(9, 10)
    TOPOLOGY = either(10, 11)
    DIMS = either(11, 12)
    ARG = either(12, 13)
    UNKNOWN = either(13, 14)
    TRUNCATE = either(14, 15)
    OTHER = either(15, 16)
    INTERN = either(16, 17)
    IN_STATUS = either(17, 18)
    PENDING = either(18, 19)
    REQUEST = either(19, 7)
    ACCESS = 20
    AMODE = 21
    BAD_FILE = either(22, 23)
    FILE_EXISTS = either(25, 28)
    FILE = either(27, 30)
    INFO = either(28, 34)
    INFO_KEY = either(29, 31)
    INFO_VALUE = either(30, 33)
    INFO_NOKEY = either(31, 32)
    IO = either(32, 35)
    NO_MEM = either(34, 39)
    NOT_SAME = either(35, 40)
    NO_SPACE = either(36, 41)
    NO_SUCH_FILE = either(37, 42)
    QUOTA = either(39, 44)
    READ_ONLY = either(40, 45)
    UNSUPPORTED_DATAREP = either(43, 51)
    UNSUPPORTED_OPERATION = either(44, 52)
    WIN = either(45, 53)
    BASE = either(46, 24)
    LOCKTYPE = either(47, 37)
    KEYVAL = either(48, 36)
    RMA_CONFLICT = either(49, 46)
    RMA_SYNC = either(50, 47)
    SIZE = either(51, 49)
    DISP = either(52, 26)
    ASSERT = either(53, 22)
    RMA_RANGE = either(55, 68)
    RMA_ATTACH = either(56, 69)
    RMA_SHARED = either(57, 71)
    RMA_FLAVOR = either(58, 70)


class Combiner(IntEnum):
    """Which constructor made a datatype."""

    NAMED = either(1, 0)
    DUP = either(2, 1)
    CONTIGUOUS = either(3, 2)
    VECTOR = either(4, 3)
    HVECTOR = either(6, 5)
    INDEXED = either(7, 6)
    HINDEXED = either(9, 8)
    INDEXED_BLOCK = either(10, 9)
    STRUCT = either(12, 11)
    SUBARRAY = either(13, 12)
    DARRAY = either(14, 13)
    F90_REAL = either(15, 14)
    F90_COMPLEX = either(16, 15)
    F90_INTEGER = either(17, 16)
    RESIZED = either(18, 17)
    HINDEXED_BLOCK = either(19, 18)
