"""Small logs in the layouts of the real benchmarks, with times of our own."""

import json

import pytest

import emu


class Logs:
    def __init__(self, folder):
        self.folder = folder

    def write(self, text, name="run.log"):
        path = self.folder / name
        path.write_text(text, newline="")
        return path

    @staticmethod
    def nccl(times, nodes=2, each=2, *, old=False, name="all_reduce_perf", device="H100", wrong=0):
        """`times` maps sizes to microseconds. `old` gives the twelve columns of 2021, without a name."""
        ranks, gathers = nodes * each, name in ("all_gather_perf", "reduce_scatter_perf")
        lines = [f"# Collective test starting: {name}"] if not old else []
        lines += ["# nThread 1 nGpus 1 minBytes 8 maxBytes 1024 step: 2(factor)", "#", "# Using devices"]
        group, root = ("", "") if old else (" Group  0", "      -1")
        for rank in range(ranks):
            place = f"on node{rank // each} device  {rank % each}"
            lines.append(f"#  Rank {rank:2}{group} Pid {100 + rank:6} {place} [0x1b] {device}")
        figures = f"   time   algbw   busbw {'error' if old else '#wrong'}"
        lines.append(f"#       size         count      type   redop{'' if old else '    root'}{figures * 2}")
        op = "none" if name == "all_gather_perf" else "sum"
        factor = {"all_reduce_perf": 2 * (ranks - 1) / ranks, "sendrecv_perf": 1}.get(name, 1 - 1 / ranks)
        for size, time in times.items():
            row = f"{size:12} {size // 4 // (ranks if gathers else 1):13}     float {op:>7}{root}"
            for took in (time, 1.5 * time):  # in place is slower here, so that a mix-up shows
                algbw = size / took / 1e3
                row += f" {took:8.2f} {algbw:7.2f} {algbw * factor:7.2f} {'2e-07' if old else wrong:>6}"
            lines.append(row)
        return "\n".join([*lines, f"# Out of bounds values : {'1 FAILED' if wrong else '0 OK'}", "#", ""])

    @staticmethod
    def osu(test, figures, full=False):
        rows = [
            f"{size:<10}{value:18.2f}" + "    1.00    9.00    100" * full for size, value in figures.items()
        ]
        figure = "Bandwidth (MB/s)" if "Bandwidth" in test else "Avg Latency(us)"
        return "\n".join(["", f"# OSU MPI {test} Test v5.7", f"# Size       {figure}", *rows, ""])

    @staticmethod
    def intel(tables, ranks=4, waiting=0, year=2021):
        """`tables` maps each test's name to its times."""
        lines = [f"#    Intel(R) MPI Benchmarks {year}.3, MPI-1 part", "# MPI_Datatype    :   MPI_BYTE"]
        lines += ["# MPI_Datatype for reductions    :   MPI_FLOAT", "# Allreduce"]
        for name, times in tables.items():
            lines += ["#-----", f"# Benchmarking {name} ", f"# #processes = {ranks} "]
            lines += [f"# ( {waiting} additional processes waiting in MPI_Barrier)"] if waiting else []
            lines.append(
                ("#bytes " if name != "Barrier" else "")
                + "#repetitions  t_min[usec]  t_max[usec]  t_avg[usec]"
            )
            lines += [f"{size or '':>9} 1000 {t / 2:9.2f} {t * 2:9.2f} {t:9.2f}" for size, t in times.items()]
        return "\n".join([*lines, ""])

    @staticmethod
    def gloo(times, name="allreduce_ring_chunked"):
        lines = ["Device:   tcp", f"Algorithm:   {name}", "Options:  processes=4, inputs=1, threads=1", ""]
        lines.append("   elements   min (ns)   p50 (ns)   p99 (ns)   max (ns)    samples")
        lines += [
            f"{size // 4:9} 1 {t * 1000:9.0f} 99999999 99999999 {size % 97}" for size, t in times.items()
        ]
        return "\n".join([*lines, ""])

    @staticmethod
    def deepspeed(times, name="all_reduce"):
        lines = [f"---- Performance of {name} on 4 devices -----"]
        lines += ["Size (Bytes)   Description   Duration   Throughput (Gbps)   BusBW (Gbps)", "-" * 40]
        for size, time in times.items():
            took = f"{time:.3f} us" if time < 1000 else f"{time / 1000:.3f} ms"
            lines.append(f"{size / 1024:.1f} KB    {size // 2}x2    {took}    1.000    1.500")
        return "\n".join([*lines, ""])

    @staticmethod
    def nccl_json(times):
        half = {"alg_bw": 0, "bus_bw": 0, "nwrong": 0.0}
        row = {"type": "float", "redop": "sum", "root": "  -1"}
        results = [
            row | {"size": size, "count": size // 4, "out_of_place": half | {"time": time}, "in_place": None}
            for size, time in times.items()
        ]
        devices = [{"rank": rank, "hostname": f"n{rank // 2}", "device_info": "H100"} for rank in range(4)]
        run = {"args": ["./all_reduce_perf"], "env": ["TOKEN=secret", "NCCL_ALGO=Tree"], "results": results}
        return json.dumps(run | {"config": {"devices": devices}}, indent=1)

    @staticmethod
    def csv(rows):
        lines = [f"{nodes},{each},{name},float32,{size},{time:.3f}" for nodes, each, name, size, time in rows]
        return "\n".join(["nodes,ranks_per_node,algorithm,dtype,bytes,time_us", *lines, ""])

    @staticmethod
    def times(cluster, sizes, algorithm="ring"):
        """What the timer gives on this cluster, in microseconds."""
        runs = emu.predict({"cluster": cluster, "allreduce": {"algorithm": algorithm, "size": list(sizes)}})
        return {run.size_bytes: run.time_s * 1e6 for run in runs}

    def measured(self, cluster, counts, sizes, algorithm="ring", spelt=None):
        """Rows for `csv`."""
        return [
            (nodes, cluster.get("ranks_per_node", 1), spelt or algorithm, size, time)
            for nodes in counts
            for size, time in self.times(cluster | {"nodes": nodes}, sizes, algorithm).items()
        ]


@pytest.fixture
def logs(tmp_path):
    return Logs(tmp_path)
