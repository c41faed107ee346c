// The other products of a transformer: linear layers and softmax attention.

#ifndef GDN_DIALECT_GDN_IR_DENSEOPS_TD
#define GDN_DIALECT_GDN_IR_DENSEOPS_TD

include "gdn/Dialect/Gdn/IR/GdnBase.td"

def Gdn_MaskKind : Gdn_Enum<"MaskKind", "causal or bidirectional",
    [I32EnumAttrCase<"Causal", 0, "causal">, I32EnumAttrCase<"Bidirectional", 1, "bidirectional">]>;

def Gdn_MaskAttr : AttrDef<Gdn_Dialect, "Mask"> {
  let mnemonic = "mask";
  let summary = "Which keys of its own sequence a query may see";
  let description = [{
    With positions `i` of the query and `j` of the key, counted from the first
    key of their sequence, all of these must hold:

    | With | The rule is |
    |---|---|
    | `causal` | `j <= i`, or both lie in one of the op's `spans` |
    | `window = W` | `i - j < W` and, if `bidirectional`, `j - i < W` |
    | `chunk = C` | `i / C == j / C` |

    So a query sees one interval of keys, which holds its own position. A window
    or chunk of 0 is absent.

        #gdn.mask<causal, window = 1024>
  }];
  let parameters = (ins EnumParameter<Gdn_MaskKind>:$kind,
                        DefaultValuedParameter<"int64_t", "0">:$window,
                        DefaultValuedParameter<"int64_t", "0">:$chunk);
  let assemblyFormat = "`<` $kind (`,` struct($window, $chunk)^)? `>`";
  let genVerifyDecl = 1;
}

def Gdn_LinearOp : Gdn_BaseOp<"linear", [
    Pure, Gdn_OperatorInterface, AllElementTypesMatch<["input", "weight", "output"]>]> {
  let summary = "A dense layer";
  let description = [{
    With `input` of shape `[B, T, I]`, `weight` `[O, I]` and `bias` `[O]`:

        output[b, t, o] = bias[o] + sum over i of input[b, t, i] * weight[o, i]

    The sum is f32 and starts from the bias, and the result is rounded once. A
    token's output depends on no other token, so packed rows need no boundaries.

        %y = gdn.linear #gdn.determinism<det> %x, %w
            : tensor<1x?x1024xbf16>, tensor<6144x1024xbf16> -> tensor<1x?x6144xbf16>
  }];
  let arguments = (ins
    Gdn_DeterminismAttr:$determinism, Gdn_Variable<"B T I", "x">:$input,
    Gdn_Parameter<"O I">:$weight, Optional<Gdn_Parameter<"O">>:$bias,
    OptionalAttr<Gdn_ScheduleAttr>:$schedule);
  let results = (outs Gdn_Output<"B T O", "y">:$output);
  let assemblyFormat = [{
    qualified($determinism) $input `,` $weight (`bias` `(` $bias^ `:` type($bias) `)`)?
    attr-dict `:` type($input) `,` type($weight) `->` type($output)
  }];
}

def Gdn_AttentionOp : Gdn_Op<"attention", [Pure, AllElementTypesMatch<["q", "k", "v", "output"]>]> {
  let summary = "Softmax attention with grouped heads";
  let description = [{
    `q` has the shape `[B, T, H, K]`, `k` `[B, S, HK, K]`, `v` `[B, S, HK, V]` and
    `output` `[B, T, H, V]`. Head `h` reads the k/v head `h / (H / HK)`.

        p[i] = softmax over the keys j that `mask` allows of scale * dot(q[i], k[j])
        output[i] = sum over those j of p[i, j] * v[j]

    `scale` defaults to `K^-1/2`. In a batch `S` may exceed `T`, and the queries
    are then the last `T` positions. With `cu_seqlens`, `S = T` and no query sees
    another sequence. `S` is at most 10^9.

    `spans`, of the shape `[M, 2]`, needs a causal mask and a batch of 1. Each
    entry `[start, end)` names rows of `k` among which a query also sees later
    keys, as far as its sequence and chunk go. Spans may be empty. They ascend,
    do not overlap and lie within `[0, S]`. Spans that break these rules are
    refused if the host can read them, and otherwise turn the output of every
    sequence into NaN.

    Scores, the softmax and sums are f32. Tensor cores take `p` rounded to the
    input type. A NaN or infinity in `v` may spoil queries of its own sequence
    that do not see it.

        %o = gdn.attention #gdn.determinism<det> #gdn.mask<causal> %q, %k, %v
            cu_seqlens(%cu : tensor<?xi32>)
            : tensor<1x?x8x64xbf16>, tensor<1x?x2x64xbf16>, tensor<1x?x2x64xbf16>
            -> tensor<1x?x8x64xbf16>
  }];
  let arguments = (ins
    Gdn_DeterminismAttr:$determinism, Gdn_MaskAttr:$mask,
    Gdn_Variable<"B T H K">:$q, Gdn_Variable<"B S HK K">:$k, Gdn_Variable<"B S HK V">:$v,
    Optional<Gdn_Scale>:$scale, Optional<Gdn_Boundaries>:$cu_seqlens,
    Optional<Gdn_Integers<"M 2">>:$spans, OptionalAttr<Gdn_ScheduleAttr>:$schedule);
  let results = (outs Gdn_Output<"B T H V", "o">:$output);
  let dynamicDims = "B T S M N+1";
  let limits = [Gdn_Multiple<"H", "HK",
      "needs the {H} heads of 'q' to be a multiple of the {HK} heads of 'k' and 'v'">];
  let hasVerifier = 1;
  let assemblyFormat = [{
    qualified($determinism) qualified($mask) $q `,` $k `,` $v
    oilist(`scale` `(` $scale `)`
         | `cu_seqlens` `(` $cu_seqlens `:` type($cu_seqlens) `)`
         | `spans` `(` $spans `:` type($spans) `)`)
    attr-dict `:` type($q) `,` type($k) `,` type($v) `->` type($output)
  }];
  let extraClassDeclaration = [{
    int64_t getHeads() { return getQ().getType().getDimSize(2); }
    int64_t getKeyHeads() { return getK().getType().getDimSize(2); }
    int64_t getKeySize() { return getK().getType().getDimSize(3); }
    int64_t getValueSize() { return getV().getType().getDimSize(3); }
  }];
}

#endif // GDN_DIALECT_GDN_IR_DENSEOPS_TD
