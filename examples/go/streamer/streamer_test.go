package streamer

// STREAMER_FILE names a file from `streamer follow FILE --model-file schemas/conformance/model`.

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io/fs"
	"math"
	"os"
	"sync"
	"testing"
)

func open(t testing.TB) *Model {
	model, err := Open(os.Getenv("STREAMER_FILE"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(model.Close)
	return model
}

func readKit[T any](t *testing.T, name string) (cases []T) {
	content, err := os.ReadFile("../../../schemas/conformance/" + name)
	for _, line := range bytes.Split(bytes.TrimSpace(content), []byte("\n")) {
		var each T
		if err = errors.Join(err, json.Unmarshal(line, &each)); err != nil {
			t.Fatal(err)
		}
		cases = append(cases, each)
	}
	return cases
}

func isClose(found, expected float64) bool { return math.Abs(found-expected) <= 1e-9*expected }

func TestScoresFromManyGoroutines(t *testing.T) {
	model := open(t)
	var group sync.WaitGroup
	for _, each := range readKit[map[string]any](t, "scores.jsonl") {
		for _, name := range []string{"ftrl", "adpredictor", "blend"} {
			body := map[string]any{"events": []any{each["event"]}, "context": each["context"], "model": name}
			request, _ := json.Marshal(body)
			group.Add(1)
			go func(expected float64) {
				defer group.Done()
				for round := 0; round < 200; round++ {
					scores, _, err := model.Score(request, make([]float64, 1))
					if err != nil || !isClose(scores[0], expected) {
						t.Errorf("%s: got %v and %v, not %v", request, scores, err, expected)
						return
					}
				}
			}(each[name].(float64))
		}
	}
	group.Wait()
}

func TestAuctions(t *testing.T) {
	type auction struct {
		Request json.RawMessage
		Winners []Winner
	}
	model := open(t)
	for _, each := range readKit[auction](t, "auctions.jsonl") {
		winners, source, err := model.Rank(each.Request, make([]Winner, 10))
		if err != nil || len(winners) != len(each.Winners) || source != (Source{"default", model.Version()}) {
			t.Fatalf("%s: got %v from %v, and %v", each.Request, winners, source, err)
		}
		for slot, expected := range each.Winners {
			won := winners[slot]
			isSame := won.Index == expected.Index && won.Bid == expected.Bid && won.Reserve == expected.Reserve
			if !isSame || !isClose(won.Price, expected.Price) || !isClose(won.Probability, expected.Probability) {
				t.Errorf("%s: got %v, not %v", each.Request, won, expected)
			}
		}
	}
}

func TestErrors(t *testing.T) {
	if _, err := Open("no such file"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v", err)
	}
	model := open(t)
	for request, expected := range map[string]string{
		``:                     "the request is not a map in valid JSON or msgpack, or is nested too deep",
		`{"events": [{}, 7]}`:  "event 1: the message is not a map in the configured format",
		`{"events": [{}, {}]}`: "the answer is longer than the room that was given for it",
	} {
		if _, _, err := model.Score([]byte(request), nil); err == nil || err.Error() != expected {
			t.Errorf("%s: got %v", request, err)
		}
	}
}

// STREAMER_REQUESTS names a file of request bodies, each after its size as 32 bits.
func BenchmarkScore(b *testing.B) {
	content, err := os.ReadFile(os.Getenv("STREAMER_REQUESTS"))
	if err != nil {
		b.Fatal(err)
	}
	var requests [][]byte
	for len(content) > 0 {
		end := 4 + binary.LittleEndian.Uint32(content)
		requests, content = append(requests, content[4:end]), content[end:]
	}
	model := open(b)
	room := make([]float64, 100)
	b.ResetTimer()
	for i := 0; i < b.N; i++ {
		if _, _, err := model.Score(requests[i%len(requests)], room); err != nil {
			b.Fatal(err)
		}
	}
}
