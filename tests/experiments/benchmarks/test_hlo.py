from experiments.benchmarks.hlo import count_collectives, kernel_bytes

HLO = """
%sliced (p0: bf16[8,64], p1: f32[8]) -> bf16[8,16] {
  %p0 = bf16[8,64]{1,0} parameter(0)
  %p1 = f32[8]{0} parameter(1)
  %part = bf16[8,16]{1,0} slice(%p0), slice={[0:8], [0:16]}
  %wide = bf16[8,16]{1,0} broadcast(%p1), dimensions={0}
  ROOT %sum = bf16[8,16]{1,0} add(%part, %wide)
}

ENTRY %main (x: bf16[8,64], y: f32[8]) -> (bf16[8,16], f32[2]) {
  %x = bf16[8,64]{1,0} parameter(0)
  %y = f32[8]{0} parameter(1)
  %fused = bf16[8,16]{1,0} fusion(%x, %y), kind=kLoop, calls=%sliced, metadata={op_name="f(x)"}
  %flat = bf16[128]{0} bitcast(%fused)
  ROOT %call = (bf16[8,16]{1,0}, f32[2]{0}) custom-call(%flat, /*index=1*/%y), target="k"
}
"""
COLLECTIVES = """
ENTRY %main {
  %all-gather.1 = bf16[8,128]{1,0:T(8,128)(2,1)S(1)} all-gather(%w), channel_id=1, dimensions={0}
  %start = (f32[2]{0}, f32[8]{0}) all-gather-start(%x), channel_id=2
  %all-gather-done = f32[8]{0} all-gather-done(%start)
  ROOT %sum = (f32[], /*index=1*/f32[4,4]{1,0}) all-reduce(%a, %b), to_apply=%add
  %flags = pred[16]{0} collective-permute(%p), source_target_pairs={{0,1}}
  %copy = bf16[8,128]{1,0} copy(%all-gather.1), metadata={op_name="jit(f)/ all-gather(x)"}
}
"""
# A TPU overlaps a gather with other work by repeating it in each fusion that advances it.
CHAINED = """
  %all-gather.1 = bf16[4]{0} all-gather(%a), channel_id=7, frontend_attributes={chain_id="0"}
  %all-gather.2 = bf16[4]{0} all-gather(%b), channel_id=7, frontend_attributes={chain_id="0"}
  %all-gather.3 = bf16[4]{0} all-gather(%c), channel_id=8, frontend_attributes={chain_id="1"}
"""


def test_a_kernel_moves_its_results_and_the_parts_of_its_operands_that_it_reads():
    assert kernel_bytes(HLO) == {"%fused": 256 + 32 + 256, "%call": 256 + 32 + 256 + 8}


def test_each_collective_is_found_once_with_the_size_of_its_result():
    assert count_collectives([COLLECTIVES]) == {
        "all-gather": {"count": 2, "bytes": 2 * 8 * 128 + 4 * 8},
        "all-reduce": {"count": 1, "bytes": 4 + 4 * 4 * 4},
        "collective-permute": {"count": 1, "bytes": 16},
    }
    assert count_collectives(["%sum = f32[] add(%a, %b)"]) == {}


def test_the_links_of_a_chain_are_one_collective():
    assert count_collectives([CHAINED]) == {"all-gather": {"count": 2, "bytes": 16}}
