! The same calls through each of Fortran's three bindings. Run it on four ranks.
#ifdef F08
#define HANDLE(kind) type(kind)
#define STATUS type(MPI_Status) :: status
#define SOURCE status%MPI_SOURCE
#else
#define HANDLE(kind) integer
#define STATUS integer :: status(MPI_STATUS_SIZE)
#define SOURCE status(MPI_SOURCE)
#endif
program tour
#if defined(F08)
  use mpi_f08
#elif defined(MODULE)
  use mpi
#endif
  implicit none
#ifdef HEADER
  include 'mpif.h'
#endif
  integer :: error, rank, ranks, left, which, length, numbers(6), got(3)
  integer(MPI_ADDRESS_KIND) :: limit
  HANDLE(MPI_Request) :: requests(2)
  HANDLE(MPI_Comm) :: ring
  HANDLE(MPI_Info) :: info
  HANDLE(MPI_File) :: file
  STATUS
  double precision :: pair(2), began
  character(MPI_MAX_PROCESSOR_NAME) :: name
  logical :: found

  call MPI_Init(error)
  began = MPI_Wtime()
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call MPI_Cart_create(MPI_COMM_WORLD, 1, [ranks], [.true.], .false., ring, error)
  call MPI_Comm_rank(ring, rank, error)
  left = mod(rank + ranks - 1, ranks)

  numbers = 10 * rank + [1, 2, 3, 4, 5, 6]
  requests(1) = MPI_REQUEST_NULL
  call MPI_Irecv(got, 3, MPI_INTEGER, MPI_ANY_SOURCE, 0, ring, requests(2), error)
  call MPI_Send(numbers(1:5:2), 3, MPI_INTEGER, mod(rank + 1, ranks), 0, ring, error)
  call MPI_Waitany(2, requests, which, status, error)
  if (SOURCE /= left .or. any(got /= 10 * left + [1, 3, 5]) .or. requests(2) /= MPI_REQUEST_NULL) stop 1
#ifndef F08
  if (which /= 2) stop 2
#endif

  pair = [dble(mod(3 * rank, 4)), dble(rank)]
  call MPI_Allreduce(MPI_IN_PLACE, pair, 1, MPI_2DOUBLE_PRECISION, MPI_MAXLOC, ring, error)
  if (any(pair /= [3, 1])) stop 3
  call MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, limit, found, error)
  if (.not. found .or. (limit /= 2**28 - 1 .and. limit /= huge(0))) stop 4

  call MPI_Info_create(info, error)
  call MPI_Info_set(info, 'colour ', 'blue', error)
  call MPI_Info_get(info, 'colour', 20, name, found, error)
  if (name(1:4) /= 'blue') stop 5
  call MPI_File_open(ring, 'numbers  ', MPI_MODE_CREATE + MPI_MODE_WRONLY, info, file, error)
  call MPI_File_write_ordered(file, numbers, 1, MPI_INTEGER, MPI_STATUS_IGNORE, error)
  call MPI_File_close(file, error)

  call MPI_Comm_set_errhandler(ring, MPI_ERRORS_RETURN, error)
  call MPI_Send(got, 1, MPI_INTEGER, ranks, 0, ring, error)
  if (error == MPI_SUCCESS .or. MPI_Wtime() <= began) stop 6
  call MPI_Get_processor_name(name, length, error)
  print '(a,1x,i0)', trim(name), length
  call MPI_Finalize(error)
end program
