// Package streamer scores ads and runs auctions with the models in a file that `streamer follow` keeps.
//
// It calls libstreamer.so, which `streamer library DIR` writes. Build with
//
//	CGO_CFLAGS="-IDIR" CGO_LDFLAGS="-LDIR -Wl,-rpath,DIR" go build ./...
package streamer

/*
#cgo LDFLAGS: -lstreamer
#include <stdlib.h>
#include "streamer.h"
*/
import "C"

import (
	"fmt"
	"os"
	"sync"
	"time"
	"unsafe"
)

// Model follows a file. Any number of goroutines may use it.
type Model struct{ model *C.streamer_model }

// Source names the model that answered a request.
type Source struct {
	Model   string
	Version int64
}

// Winner has the layout of streamer_winner, where its fields are explained.
type Winner struct {
	Index         int64
	Probability   float64
	Price         float64
	Bid           float64
	Score         float64
	RunnerUp      int64
	RunnerUpScore float64
	Reserve       float64
}

// Error is why a request got no answer.
type Error struct {
	Code int
	// Event is the index of the event or candidate at fault, or -1.
	Event int
}

func (e Error) Error() string {
	text := C.GoString(C.streamer_error(C.int(e.Code)))
	if e.Event < 0 {
		return text
	}
	return fmt.Sprintf("event %d: %s", e.Event, text)
}

// Whatever C is given a pointer to lives on the heap, so these are used again.
var infos = sync.Pool{New: func() any { return new(C.streamer_info) }}

// Open maps the file.
func Open(file string) (*Model, error) {
	name := C.CString(file)
	defer C.free(unsafe.Pointer(name))
	model, err := C.streamer_open(name)
	if model == nil {
		return nil, &os.PathError{Op: "open", Path: file, Err: err}
	}
	return &Model{model}, nil
}

// Close must be the last call.
func (m *Model) Close() {
	C.streamer_close(m.model)
	m.model = nil
}

// Version is the live model's.
func (m *Model) Version() int64 { return int64(C.streamer_version(m.model)) }

// Age is the time since the learner made the live model. It grows while the file is not kept.
func (m *Model) Age() time.Duration {
	return time.Duration(float64(C.streamer_age_s(m.model)) * float64(time.Second))
}

// Score answers a body of POST /score, as JSON or msgpack. It returns the part of room that it filled.
func (m *Model) Score(request []byte, room []float64) ([]float64, Source, error) {
	info := infos.Get().(*C.streamer_info)
	defer infos.Put(info)
	count := C.streamer_score_with_info(m.model, unsafe.Pointer(unsafe.SliceData(request)),
		C.size_t(len(request)), (*C.double)(unsafe.SliceData(room)), C.size_t(len(room)), info)
	return answer(room, count, info)
}

// Rank answers a body of POST /rank likewise. The winners are in the order of the slots.
func (m *Model) Rank(request []byte, room []Winner) ([]Winner, Source, error) {
	info := infos.Get().(*C.streamer_info)
	defer infos.Put(info)
	winners := (*C.streamer_winner)(unsafe.Pointer(unsafe.SliceData(room)))
	count := C.streamer_rank(m.model, unsafe.Pointer(unsafe.SliceData(request)),
		C.size_t(len(request)), winners, C.size_t(len(room)), info)
	return answer(room, count, info)
}

func answer[T any](room []T, count C.int, info *C.streamer_info) ([]T, Source, error) {
	source := Source{C.GoString(&info.model[0]), int64(info.version)}
	if count < 0 {
		return nil, source, Error{int(count), int(info.event)}
	}
	return room[:count], source, nil
}
