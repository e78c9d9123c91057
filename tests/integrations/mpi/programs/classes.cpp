// MPI runs from a global's constructor to its destructor, and C++'s clocks and waits agree with it.
#include <mpi.h>

#include <chrono>
#include <condition_variable>
#include <iostream>

struct Session {
    Session() { MPI_Init(nullptr, nullptr); }
    ~Session() { MPI_Finalize(); }
} session;

namespace solver {
template <class Number> __attribute__((noinline)) Number sum(Number own) {
    MPI_Allreduce(MPI_IN_PLACE, &own, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return own;
}
}

extern "C" int count_ranks() { return solver::sum(1); }

int main() {
    using namespace std::chrono;
    auto began = steady_clock::now();
    std::mutex mutex;
    std::unique_lock<std::mutex> lock(mutex);
    std::condition_variable().wait_for(lock, milliseconds(5), [] { return false; });
    std::cout << count_ranks() << " " << duration<double>(steady_clock::now() - began).count() << std::endl;
}
