"""Turns SPIR-V's assembly language into its words. It knows the instructions that our kernels use."""

import functools
import struct
from array import array

MAGIC, VERSION_1_5 = 0x07230203, 0x10500


def _numbered(text: str) -> dict[str, int]:
    return {name: int(number) for name, number in (pair.split("=") for pair in text.split())}


OPCODES = _numbered(
    """
    Undef=1 Extension=10 ExtInstImport=11 ExtInst=12 MemoryModel=14 EntryPoint=15 ExecutionMode=16
    Capability=17 TypeVoid=19 TypeBool=20 TypeInt=21 TypeFloat=22 TypeVector=23 TypeArray=28 TypeStruct=30
    TypePointer=32 TypeFunction=33 ConstantTrue=41 ConstantFalse=42 Constant=43 ConstantComposite=44
    ConstantNull=46 Function=54 FunctionParameter=55 FunctionEnd=56 FunctionCall=57 Variable=59 Load=61
    Store=62 AccessChain=65 Decorate=71 MemberDecorate=72 VectorExtractDynamic=77 CompositeConstruct=80
    CompositeExtract=81 CompositeInsert=82 ConvertFToU=109 ConvertFToS=110 ConvertSToF=111 ConvertUToF=112
    UConvert=113 SConvert=114 FConvert=115 ConvertUToPtr=120 Bitcast=124 SNegate=126 FNegate=127 IAdd=128
    FAdd=129 ISub=130 FSub=131 IMul=132 FMul=133 UDiv=134 SDiv=135 FDiv=136 UMod=137 IAddCarry=149
    UMulExtended=151 IsNan=156 LogicalEqual=164 LogicalOr=166 LogicalAnd=167 LogicalNot=168 Select=169
    IEqual=170 ULessThan=176 SLessThan=177 ULessThanEqual=178 SLessThanEqual=179 FOrdEqual=180
    FOrdLessThan=184 FOrdLessThanEqual=188 ShiftRightLogical=194 ShiftRightArithmetic=195 ShiftLeftLogical=196
    BitwiseOr=197 BitwiseXor=198 BitwiseAnd=199 Not=200 BitFieldSExtract=202 BitFieldUExtract=203
    ControlBarrier=224 MemoryBarrier=225 AtomicIAdd=234 AtomicUMin=237 AtomicUMax=239 AtomicAnd=240
    AtomicOr=241 Phi=245 LoopMerge=246 SelectionMerge=247
    Label=248 Branch=249 BranchConditional=250 Return=253 ReturnValue=254 GroupNonUniformShuffleXor=346
    TypeCooperativeMatrixKHR=4456 CooperativeMatrixLoadKHR=4457 CooperativeMatrixStoreKHR=4458
    CooperativeMatrixMulAddKHR=4459 CooperativeMatrixLengthKHR=4460 SDot=4450
    """
)
ENUMERANTS = _numbered(
    """
    Shader=1 Float16=9 Int64=11 Int16=22 Int8=39 GroupNonUniform=61 GroupNonUniformShuffle=65
    StorageBuffer16BitAccess=4433 StorageBuffer8BitAccess=4448 WorkgroupMemoryExplicitLayoutKHR=4428
    WorkgroupMemoryExplicitLayout8BitAccessKHR=4429 WorkgroupMemoryExplicitLayout16BitAccessKHR=4430
    VulkanMemoryModel=5345 PhysicalStorageBufferAddresses=5347 CooperativeMatrixKHR=6022
    PhysicalStorageBuffer64=5348 GLSL450=1 Vulkan=3 GLCompute=5 LocalSize=17 Input=1 Uniform=2 Workgroup=4
    Function=7 PhysicalStorageBuffer=5349 Block=2 ArrayStride=6 BuiltIn=11 Aliased=20 NonWritable=24
    Binding=33 DescriptorSet=34 Offset=35 NoContraction=42 WorkgroupId=26 LocalInvocationId=27 None=0 Unroll=1
    DontUnroll=2 PartialCount=256 Aligned=2 NonPrivatePointer=32
    BFloat16TypeKHR=5116 BFloat16CooperativeMatrixKHR=5118 BFloat16KHR=0
    DotProductInput4x8BitPacked=6018 DotProduct=6019 PackedVectorFormat4x8Bit=0
    MatrixASignedComponentsKHR=1 MatrixBSignedComponentsKHR=2 MatrixCSignedComponentsKHR=4
    MatrixResultSignedComponentsKHR=8
    """
)
GLSL_FUNCTIONS = _numbered(
    """
    RoundEven=2 Trunc=3 FAbs=4 Floor=8 Ceil=9 Exp=27 Log=28 Exp2=29 Sqrt=31 InverseSqrt=32 UMin=38 SMin=39
    UMax=41 SMax=42 Fma=50 UnpackHalf2x16=62 NMin=79 NMax=80
    """
)
CAPABILITIES = {"SignedZeroInfNanPreserve": 4466, "RoundingModeRTE": 4467}
EXECUTION_MODES = {"SignedZeroInfNanPreserve": 4461, "RoundingModeRTE": 4462}
"""These names have one number as a capability, and another as a mode."""

_BY_MNEMONIC = {"Op" + name: opcode for name, opcode in OPCODES.items()}
_WITHOUT_TYPE = {x for x in _BY_MNEMONIC if x.startswith("OpType")} | {"OpLabel", "OpExtInstImport"}
_SPECIAL = {"OpCapability": CAPABILITIES, "OpExecutionMode": EXECUTION_MODES}
_WITH_STRING = {"OpExtension", "OpExtInstImport", "OpEntryPoint"}
_RARE = {*_SPECIAL, *_WITH_STRING}


class _Words(dict[str, int]):
    """Each token's word. A name gets the next id when it is first met."""

    bound = 1

    def __missing__(self, token: str) -> int:
        if token[0] == "%":
            word, self.bound = self.bound, self.bound + 1
        elif "|" in token:
            word = functools.reduce(int.__or__, (self[flag] for flag in token.split("|")))
        else:
            word = int(token.removeprefix("!"), 0)  # after !, a constant's bits
        self[token] = word
        return word


def assemble(source: str) -> bytes:
    words, known = [MAGIC, VERSION_1_5, 0, 0, 0], _Words(ENUMERANTS | GLSL_FUNCTIONS)
    word_of = known.__getitem__
    for line in source.splitlines():
        tokens = line.split()
        if not tokens or tokens[0] == ";":
            continue
        if tokens[0][0] != "%":
            mnemonic, operands = tokens[0], tokens[1:]
        else:
            mnemonic, operands = tokens[2], tokens[3:]
            operands.insert(mnemonic not in _WITHOUT_TYPE, tokens[0])  # a result's id follows its type
        if mnemonic in _RARE:
            encoded = [word for token in operands for word in _encoded(mnemonic, token, known)]
        else:
            encoded = list(map(word_of, operands))
        words.append(len(encoded) + 1 << 16 | _BY_MNEMONIC[mnemonic])
        words += encoded
    words[3] = known.bound
    return array("I", words).tobytes()


def _encoded(mnemonic: str, token: str, known: _Words) -> tuple[int, ...]:
    if token[0] == '"':
        text = token[1:-1].encode()
        count = len(text) // 4 + 1
        return struct.unpack(f"<{count}I", text.ljust(4 * count, b"\0"))
    return (_SPECIAL.get(mnemonic, {}).get(token) or known[token],)
